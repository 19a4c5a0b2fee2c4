export { FileError, FwctlError } from "./errors.js";
export { Sandbox } from "./sandbox.js";
export type * from "./types.js";
