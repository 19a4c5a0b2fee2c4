/** fwctl could not do what was asked. A command that ran and failed is a result, not an error. */
export class FwctlError extends Error {
  override name = "FwctlError";
}

const CODES = [
  ["ENOENT", "No such file or directory"],
  ["EACCES", "Permission denied"],
  ["EPERM", "Operation not permitted"],
  ["EROFS", "Read-only file system"],
  ["EISDIR", "Is a directory"],
  ["ENOTDIR", "Not a directory"],
  ["EEXIST", "File exists"],
  ["ENOSPC", "No space left on device"],
  ["EFBIG", "File too large"],
  ["ETIMEDOUT", "Timed out"],
] as const;

/** A file in the sandbox could not be read or written. */
export class FileError extends FwctlError {
  override name = "FileError";
  readonly code: (typeof CODES)[number][0] | "EIO";
  readonly path: string;

  /** `complaint` is a program's message in the C locale, which ends with the cause. */
  constructor(path: string, complaint: string) {
    const known = CODES.find(([, words]) => complaint.endsWith(words));
    super(`${path}: ${known?.[1] ?? complaint}`);
    this.code = known?.[0] ?? "EIO";
    this.path = path;
  }
}
