import {
  create,
  type DescMessage,
  type DescMethod,
  getOption,
  type JsonObject,
  type MessageInitShape,
  toJson,
} from "@bufbuild/protobuf";
import { http } from "../gen/google/api/annotations_pb.js";
import { Code, EvalsApiError } from "./errors.js";

export interface HttpCall {
  verb: string;
  path: string;
  body?: string;
}

/** Turns a request into the HTTP call that its method's `google.api.http` option describes. */
export function route(method: DescMethod, request: MessageInitShape<DescMessage>): HttpCall {
  const { pattern, body } = getOption(method, http);
  if (typeof pattern.value !== "string") {
    throw new EvalsApiError(Code.UNIMPLEMENTED, `${method.name} has no HTTP route.`);
  }
  const fields = toJson(method.input, create(method.input, withLists(method.input, request)), {
    useProtoFieldName: true,
  }) as JsonObject;
  const verb = pattern.case.toUpperCase();
  const path = pattern.value.replace(/\{(\w+)(=\*\*)?\}/g, (_, name: string, nested?: string) => {
    const value = String(fields[name] ?? "");
    delete fields[name];
    return (nested ? value.split("/") : [value]).map((part) => segment(name, part)).join("/");
  });
  if (body) return { verb, path, body: JSON.stringify(fields) };
  const query = new URLSearchParams(Object.entries(fields).map(([name, value]) => [name, String(value)]));
  return { verb, path: query.size ? `${path}?${query}` : path };
}

/** Wraps one text that stands for a list of texts, which would otherwise be sent as a list of letters. */
function withLists<T>(message: DescMessage, fields: T): T {
  if (typeof fields !== "object" || fields === null || message.typeName.startsWith("google.")) return fields;
  const wrapped = { ...fields } as Record<string, unknown>;
  for (const { localName, fieldKind, message: inner } of message.fields) {
    const value = wrapped[localName];
    if (fieldKind === "list" && typeof value === "string") wrapped[localName] = [value];
    else if (inner && Array.isArray(value)) wrapped[localName] = value.map((item) => withLists(inner, item));
    else if (inner && value && fieldKind === "message") wrapped[localName] = withLists(inner, value);
  }
  return wrapped as T;
}

function segment(name: string, value: string): string {
  // URLs drop these however they are escaped, so the call would reach another route.
  if (["", ".", ".."].includes(value)) {
    throw new EvalsApiError(Code.INVALID_ARGUMENT, `${name} is required, and cannot be "." or "..".`);
  }
  return encodeURIComponent(value);
}
