/**
 * Each sandbox has a policy file of its own for `allow()`. It is in fwctl's runtime folder, which
 * no workload can reach. The Python SDK uses the same names, so either can serve the other's.
 */
import { randomUUID } from "node:crypto";
import { access, constants, lstat, mkdir, readdir, rm, stat, writeFile } from "node:fs/promises";
import { userInfo } from "node:os";
import { basename, isAbsolute, join } from "node:path";

import { FwctlError } from "./errors.js";
import type { Program } from "./program.js";

const STALE_MS = 3_600_000;

export function isAllowFile(path: string): boolean {
  return /\/sdk\/allow-[^/]+\.yaml$/.test(path);
}

async function isOurs(path: string, uid: number): Promise<boolean> {
  try {
    await access(path, constants.W_OK);
    return (await stat(path)).uid === uid;
  } catch {
    return false;
  }
}

/** The choice that fwctl itself makes. */
async function runtimeFolder(uid: number): Promise<string> {
  const base = process.env.XDG_RUNTIME_DIR ?? "";
  if (isAbsolute(base) && base !== "/run/user/0" && (await isOurs(base, uid))) {
    return join(base, "fwctl");
  }
  return (await isOurs("/run", uid)) ? "/run/fwctl" : `/tmp/fwctl-${uid}`;
}

async function makePrivate(path: string, uid: number): Promise<string> {
  await mkdir(path, { recursive: true, mode: 0o700 });
  const status = await lstat(path);
  if (!status.isDirectory() || status.uid !== uid || status.mode & 0o022) {
    throw new FwctlError(`${path} is a link, another user's, or writable by others; remove it`);
  }
  return path;
}

/** Removes what killed owners and kept sandboxes left. A young file's sandbox may be starting. */
async function sweep(folder: string, program: Program): Promise<void> {
  const paths = (await readdir(folder)).map((name) => join(folder, name)).filter(isAllowFile);
  const found = await Promise.all(paths.map((path) => lstat(path).catch(() => undefined)));
  const old = paths.filter((_, i) => Date.now() - (found[i]?.mtimeMs ?? Infinity) > STALE_MS);
  if (old.length === 0) return;

  const live = await program.live().catch(() => undefined);
  if (!live) return;
  const used = live.flatMap((status) => status.policy_files.map((path) => basename(path)));
  const unused = old.filter((path) => !used.includes(basename(path)));
  await Promise.all(unused.map(removeAllowFile));
}

export async function makeAllowFile(program: Program): Promise<string> {
  const uid = process.geteuid?.() ?? userInfo().uid;
  const runtime = await makePrivate(await runtimeFolder(uid), uid);
  const folder = await makePrivate(join(runtime, "sdk"), uid);
  await sweep(folder, program);
  const path = join(folder, `allow-${randomUUID()}.yaml`);
  await writeFile(path, "version: 1\n", { flag: "wx", mode: 0o600 });
  return path;
}

export async function removeAllowFile(path: string | undefined): Promise<void> {
  if (path) await rm(path, { force: true });
}
