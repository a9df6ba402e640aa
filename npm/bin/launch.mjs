// Starts the native binary for this platform. Only users run this launcher: hosts run a copy of the binary directly.

import { spawn } from "node:child_process";
import { createRequire } from "node:module";
import { constants } from "node:os";

const require = createRequire(import.meta.url);

/** @param {string} name */
export function launchBinary(name) {
  const child = spawn(resolveBinaryPath(name), process.argv.slice(2), { stdio: "inherit" });
  for (const signal of /** @type {const} */ (["SIGINT", "SIGTERM", "SIGHUP"])) {
    process.on(signal, () => child.kill(signal));
  }
  child.on("error", (error) => exitWithError(`cannot start ${name}: ${error.message}`));
  child.on("exit", (code, signal) => process.exit(signal ? 128 + constants.signals[signal] : code));
}

/** @param {string} name */
function resolveBinaryPath(name) {
  // Windows on Arm runs x64 programs.
  const platform = `${process.platform}-${process.platform === "win32" ? "x64" : process.arch}`;
  const packageName = `token-aware-${platform}`;
  if (!(packageName in require("../package.json").optionalDependencies)) {
    exitWithError(`token-aware has no prebuilt binary for ${platform}; build it with \`cargo install\``);
  }
  try {
    return require.resolve(`${packageName}/${name}${process.platform === "win32" ? ".exe" : ""}`);
  } catch {
    return exitWithError(
      `the package ${packageName} is missing; install it alongside token-aware, or allow optional dependencies`,
    );
  }
}

/**
 * @param {string} message
 * @returns {never}
 */
function exitWithError(message) {
  console.error(`error: ${message}`);
  process.exit(1);
}
