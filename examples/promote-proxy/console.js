const dialog = document.querySelector("dialog");
const { user, deployments } = await (await fetch("/deployments")).json();

for (const [name, builds] of Object.entries(deployments)) {
  const button = Object.assign(document.createElement("button"), { textContent: `Promote ${name}…` });
  button.addEventListener("click", () => open(name, builds));
  document.querySelector("ul").appendChild(document.createElement("li")).append(button);
}
dialog.addEventListener("close", () => dialog.replaceChildren());

async function open(name, { deployment, main }) {
  const outside = document.querySelector("#problem");
  try {
    // The element comes from the service, which may be down. A browser never imports a failed address again.
    if (!customElements.get("evals-promote")) await import(`/promote.js?at=${Date.now()}`);
    outside.textContent = "";
  } catch {
    outside.textContent = "The evaluation service did not answer. Press the button to try again.";
    return;
  }
  const problem = Object.assign(document.createElement("p"), { role: "alert" });
  const gate = document.createElement("evals-promote");
  const attributes = {
    endpoint: `/deployments/${name}/evals`,
    instance: deployment.instance,
    commit: deployment.commit,
    url: deployment.url,
    "main-commit": main.commit,
    actor: user,
    closable: "",
  };
  for (const [key, value] of Object.entries(attributes)) gate.setAttribute(key, value);
  gate.addEventListener("evals-close", () => dialog.close());
  gate.addEventListener("evals-promote", async () => {
    problem.textContent = "";
    try {
      document.querySelector("output").textContent = await promote(name);
      dialog.close();
    } catch (error) {
      (dialog.open ? problem : outside).textContent = `${name} was not promoted. ${error.message}`;
      gate.refresh(); // This takes back "Promotion requested.", and offers Promote again.
    }
  });
  dialog.replaceChildren(problem, gate);
  dialog.showModal();
}

async function promote(name) {
  const options = { method: "POST", headers: { "content-type": "application/json" } };
  const reply = await fetch(`/deployments/${name}/promote`, { ...options, signal: AbortSignal.timeout(30_000) });
  const { message = `The console answered with HTTP ${reply.status}.` } = await reply.json().catch(() => ({}));
  if (!reply.ok) throw new Error(message);
  return message;
}
