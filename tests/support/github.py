"""A stand-in for GitHub's REST API that enforces the documented limits on the routes that we call.

github = FakeGitHub()
sha = github.commit("acme/shop", {".seagit/evals/golden.jsonl": '{"input": "Hi"}'})
url = await http_app(github.handle)       # GITHUB_API_URL, with github.token as GITHUB_TOKEN
"""

import hashlib
import re
import time
from collections import defaultdict
from datetime import UTC, datetime

from aiohttp import web

_ROUTE = re.compile(r"(?:/api/v3)?/repos/([^/]+/[^/]+)/(commits|contents|statuses|issues|pulls)/(.+)")
_NOT_ACCESSIBLE = "Resource not accessible by integration"
_STATES = ("pending", "success", "failure", "error")


def error(status, message, headers=None):
    return web.json_response({"message": message, "status": str(status)}, status=status, headers=headers)


class FakeGitHub:
    """Every repository is private. `interruptions` are replies to give, each once, before any other."""

    def __init__(self, token="ghp_standin0123456789"):
        self.token = token
        self.repositories = defaultdict(dict)
        self.branches = {}
        self.statuses = defaultdict(list)
        """By SHA, the oldest first."""
        self.heads = {}
        """Each pull request's commit, by its number."""
        self.comments = []
        self.login = ""
        """The token's user. Without one it is an app's token, as in GitHub Actions."""
        self.may_comment = True
        self.apps = {}
        """Each GitHub App's public key, by its id. An app is installed on every repository here."""
        self.token_seconds = 3600
        self.minted = []
        """The repositories that each installation token was for. Only the newest is valid."""
        self.requests = []
        self.interruptions = []
        self.remaining = 5000
        self._creations = []

    def commit(self, repository, files=None, *, sha=None, branch=None):
        commits = self.repositories[repository]
        sha = sha or hashlib.sha1(f"{repository} {len(commits)}".encode()).hexdigest()
        commits[sha] = {path: d.encode() if isinstance(d, str) else d for path, d in (files or {}).items()}
        if branch:
            self.branches[repository, branch] = sha
        return sha

    def states(self, sha):
        return [status["state"] for status in self.statuses[sha]]

    async def handle(self, request):
        self.requests.append((request.method, request.raw_path))
        if self.interruptions:
            return self.interruptions.pop(0)
        if request.path.endswith(("/installation", "/access_tokens")):
            return await self._as_app(request)
        if (refusal := self._refusal(request)) is not None:
            return refusal
        if request.path.endswith("/user"):
            return web.json_response({"login": self.login}) if self.login else error(403, _NOT_ACCESSIBLE)
        route = _ROUTE.fullmatch(request.path)
        if not route or route[1] not in self.repositories or "Authorization" not in request.headers:
            return error(404, "Not Found")
        repository, kind, rest = route.groups()
        match request.method, kind:
            case "GET", "commits":
                return self._commit(request, repository, rest)
            case "GET", "contents":
                return self._contents(request, repository, rest)
            case "GET", "pulls":
                return web.json_response({"head": {"sha": self.heads[int(rest)]}})
            case "GET", "issues":
                size, page = int(request.query.get("per_page", 30)), int(request.query.get("page", 1))
                return web.json_response(self.comments[(page - 1) * size : page * size])
            case "POST" | "PATCH", "issues":
                return self._write_comment(rest, (await request.json())["body"])
            case "POST", "statuses":
                return self._create_status(repository, rest, await request.json())
        return error(404, "Not Found")

    async def _as_app(self, request):
        import jwt

        signed = request.headers.get("Authorization", "").removeprefix("Bearer ")
        try:
            key = self.apps[jwt.decode(signed, options={"verify_signature": False})["iss"]]
            claims = jwt.decode(signed, key, ["RS256"], options={"require": ["iat", "exp"]})
        except (jwt.PyJWTError, KeyError):
            return error(401, "A JSON web token could not be decoded")
        if claims["exp"] > time.time() + 600:
            return error(401, "'Expiration time' claim ('exp') is too far in the future")
        if request.method == "GET":
            installed = "/".join(request.path.split("/")[-3:-1]) in self.repositories
            return web.json_response({"id": 71}) if installed else error(404, "Not Found")
        if not request.path.endswith("/app/installations/71/access_tokens"):
            return error(404, "Not Found")
        self.minted.append((await request.json())["repositories"])
        self.token = f"ghs_minted{len(self.minted)}x0123456789"
        expires = datetime.fromtimestamp(time.time() + self.token_seconds, UTC)
        return web.json_response(
            {"token": self.token, "expires_at": f"{expires:%Y-%m-%dT%H:%M:%SZ}"}, status=201
        )

    def add_comment(self, body, login=""):
        user = {"login": login or "github-actions[bot]", "type": "User" if login else "Bot"}
        number = len(self.comments)
        self.comments.append(
            {"id": number, "body": body, "user": user, "html_url": f"#issuecomment-{number}"}
        )
        return self.comments[-1]

    def _write_comment(self, path, body):
        if not self.may_comment:
            return error(403, _NOT_ACCESSIBLE)
        if len(body) > 65_536:
            return error(422, "Body is too long (maximum is 65536 characters)")
        if path.endswith("/comments"):
            return web.json_response(self.add_comment(body, self.login), status=201)
        comment = self.comments[int(path.removeprefix("comments/"))]
        comment["body"] = body
        return web.json_response(comment)

    def _refusal(self, request):
        if not request.headers.get("User-Agent"):
            return web.Response(status=403, text="Please make sure your request has a User-Agent header")
        if request.headers.get("X-GitHub-Api-Version", "2022-11-28") != "2022-11-28":
            return error(400, "The version you specified is not supported")
        if request.headers.get("Authorization") not in (None, f"Bearer {self.token}"):
            return error(401, "Bad credentials")
        if not self.remaining:
            headers = {"x-ratelimit-remaining": "0", "x-ratelimit-reset": str(int(time.time()) + 3600)}
            return error(403, "API rate limit exceeded", headers)
        self.remaining -= 1
        return None

    def _resolve(self, repository, ref):
        found = [
            sha for sha in self.repositories[repository] if len(ref) >= 4 and sha.startswith(ref.lower())
        ]
        return self.branches.get((repository, ref)) or (found[0] if len(found) == 1 else None)

    def _commit(self, request, repository, rest):
        if rest.endswith("/statuses"):
            size, page = int(request.query.get("per_page", 30)), int(request.query.get("page", 1))
            newest_first = self.statuses[rest.removesuffix("/statuses")][::-1]
            return web.json_response(newest_first[(page - 1) * size : page * size])
        ref = rest.removesuffix("/status")
        if (sha := self._resolve(repository, ref)) is None:
            return (
                error(422, f"No commit found for SHA: {ref}") if ref == rest else error(404, "Ref not found")
            )
        if ref != rest:
            latest = {status["context"].lower(): status for status in self.statuses[sha]}
            page_size = min(int(request.query.get("per_page", 30)), 100)
            return web.json_response({"sha": sha, "statuses": list(latest.values())[:page_size]})
        if request.headers.get("Accept") == "application/vnd.github.sha":
            return web.Response(text=sha, content_type="application/vnd.github.sha")
        return web.json_response({"sha": sha})

    def _contents(self, request, repository, path):
        ref = request.query.get("ref", "main")
        if (sha := self._resolve(repository, ref)) is None:
            return error(404, f"No commit found for the ref {ref}")
        files = self.repositories[repository][sha]
        if inside := [name for name in files if name.startswith(f"{path}/")]:
            return web.json_response([{"type": "file", "path": name, "_links": {}} for name in inside])
        if path not in files:
            return error(404, "Not Found")
        if request.headers.get("Accept") != "application/vnd.github.raw+json":
            return web.json_response({"type": "file", "encoding": "none", "content": "", "_links": {}})
        return web.Response(body=files[path], content_type="application/vnd.github.raw+json")

    def _create_status(self, repository, sha, body):
        now = time.monotonic()
        if any(
            sum(now - at < span for at in self._creations) >= most for span, most in ((60, 80), (3600, 500))
        ):
            return error(403, "You have exceeded a secondary rate limit.")
        status = {"context": "default", "description": None, "target_url": None, **body}
        description = status["description"] or ""
        earlier = [
            each for each in self.statuses[sha] if each["context"].lower() == status["context"].lower()
        ]
        faults = {
            "sha must be a 40 character SHA1": len(sha) != 40,
            f"No commit found for SHA: {sha}": sha not in self.repositories[repository],
            "state is not included in the list": status.get("state") not in _STATES,
            "description is too long (maximum is 140 characters)": len(description) > 140,
            "description doesn't accept 4-byte Unicode": any(char > "\uffff" for char in description),
            "target_url must use http(s) scheme": not re.match(
                "https?://", status["target_url"] or "http://"
            ),
            "This SHA and context has reached the maximum number of statuses.": len(earlier) >= 1000,
        }
        if fault := next((message for message, applies in faults.items() if applies), None):
            return error(422, fault)
        self._creations.append(now)
        self.statuses[sha].append(status | {"created_at": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"})
        return web.json_response(self.statuses[sha][-1], status=201)
