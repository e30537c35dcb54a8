/** gRPC's status codes, as they appear in a `google.rpc.Status`. */
export enum Code {
  CANCELLED = 1,
  UNKNOWN,
  INVALID_ARGUMENT,
  DEADLINE_EXCEEDED,
  NOT_FOUND,
  ALREADY_EXISTS,
  PERMISSION_DENIED,
  RESOURCE_EXHAUSTED,
  FAILED_PRECONDITION,
  ABORTED,
  OUT_OF_RANGE,
  UNIMPLEMENTED,
  INTERNAL,
  UNAVAILABLE,
  DATA_LOSS,
  UNAUTHENTICATED,
}

/** A call that was refused or could not be made. The message says why, for a person. */
export class EvalsApiError extends Error {
  override name = "EvalsApiError";

  constructor(
    readonly code: Code,
    message: string,
    options?: ErrorOptions,
  ) {
    super(message, options);
  }
}

/** What a proxy's own error page means. The service itself always sends a status. */
const CODES_BY_HTTP_STATUS: Record<number, Code> = {
  401: Code.UNAUTHENTICATED,
  403: Code.PERMISSION_DENIED,
  404: Code.NOT_FOUND,
  429: Code.RESOURCE_EXHAUSTED,
  502: Code.UNAVAILABLE,
  503: Code.UNAVAILABLE,
  504: Code.UNAVAILABLE,
};

export function errorFromStatus(body: unknown): EvalsApiError | undefined {
  const { code, message } = Object(body);
  return code in Code && typeof message === "string" ? new EvalsApiError(code, message) : undefined;
}

export async function errorFromResponse(response: Response): Promise<EvalsApiError> {
  return (
    errorFromStatus(await response.json().catch(() => undefined)) ??
    new EvalsApiError(
      CODES_BY_HTTP_STATUS[response.status] ?? Code.UNKNOWN,
      `${response.url.split("?")[0]} answered with HTTP ${response.status}.`,
    )
  );
}

export function hasCode(error: unknown, code: Code): boolean {
  return error instanceof EvalsApiError && error.code === code;
}
