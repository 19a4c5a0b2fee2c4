/** Options as flags. Each is one word, so that no value can be taken for a flag. */
import { FwctlError } from "./errors.js";
import type { Environment } from "./types.js";

const SECRET = /(KEY|TOKEN|SECRET|PASSWORD|CREDENTIALS|_URL|_DSN)$/i;

type Value = string | number | boolean | readonly string[] | undefined;

export function toFlags(values: Readonly<Record<string, Value>>): string[] {
  return Object.entries(values).flatMap(([name, value]) => {
    if (value === undefined || value === false) return [];
    return value === true ? [`--${name}`] : [value].flat().map((item) => `--${name}=${item}`);
  });
}

/**
 * Values that go by fwctl's environment, since `ps` shows its command line. The rest cannot, since
 * PATH or LD_PRELOAD would then act outside the sandbox.
 */
export function secrets(environment: Environment = {}): Record<string, string> {
  return Object.fromEntries(
    Object.entries(environment).filter(
      (pair): pair is [string, string] => pair[1] !== true && SECRET.test(pair[0]),
    ),
  );
}

export function variables(environment: Environment = {}): string[] {
  return Object.entries(environment).map(([name, value]) => {
    if (name.includes("=")) throw new FwctlError(`"${name}" does not name a variable`);
    return value === true || SECRET.test(name) ? name : `${name}=${value}`;
  });
}

export function duration(seconds: number | undefined): string | undefined {
  if (seconds === undefined) return undefined;
  if (!(seconds > 0 && Number.isFinite(seconds))) {
    throw new FwctlError(`timeout is ${seconds}; give a number of seconds above 0`);
  }
  return `${Math.ceil(seconds * 1000)}ms`;
}

/** A misspelt option would otherwise leave a bound out in silence. */
export function refuseUnknown(rest: Record<string, never>): void {
  const [name] = Object.keys(rest);
  if (name !== undefined) throw new FwctlError(`there is no option "${name}"`);
}
