// Packs one npm package into the directory OUT.
//
//   node npm/pack.ts OUT                       the package that users install
//   node npm/pack.ts OUT PLATFORM DIRECTORY    a platform's package, with the files in DIRECTORY

import { execFileSync } from "node:child_process";
import { cpSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import platforms from "./platforms.json" with { type: "json" };

interface CrateMetadata {
  version: string;
  description: string;
  license: string;
  keywords: string[];
}

const repositoryRoot = join(import.meta.dirname, "..");
const metadata = execFileSync("cargo", ["metadata", "--no-deps", "--format-version", "1"], { cwd: repositoryRoot });
const { version, description, license, keywords }: CrateMetadata = JSON.parse(metadata.toString()).packages[0];

function stageMainPackage(stagingDirectory: string): object {
  cpSync(join(repositoryRoot, "npm/bin"), join(stagingDirectory, "bin"), { recursive: true });
  for (const name of ["README.md", "LICENSE", "CHANGELOG.md", "docs"]) {
    cpSync(join(repositoryRoot, name), join(stagingDirectory, name), { recursive: true });
  }
  return {
    name: "token-aware",
    description,
    keywords,
    bin: { "token-aware": "bin/token-aware.mjs", "claude-tokens": "bin/claude-tokens.mjs" },
    engines: { node: ">=18" },
    optionalDependencies: Object.fromEntries(Object.keys(platforms).map((name) => [`token-aware-${name}`, version])),
  };
}

function stagePlatformPackage(stagingDirectory: string, platform: string, sourceDirectory: string): object {
  cpSync(sourceDirectory, stagingDirectory, { recursive: true, dereference: true });
  const [os, cpu] = platform.split("-");
  return {
    name: `token-aware-${platform}`,
    description: `The programs of token-aware for ${platform}`,
    os: [os],
    cpu: os === "win32" ? [cpu, "arm64"] : [cpu],
    // Otherwise Yarn keeps the package in a zip archive, from which a binary cannot be executed.
    preferUnplugged: true,
  };
}

const [outputDirectory = ".", platform, sourceDirectory] = process.argv.slice(2);
const stagingDirectory = mkdtempSync(join(tmpdir(), "token-aware-"));
const manifest =
  platform && sourceDirectory
    ? stagePlatformPackage(stagingDirectory, platform, sourceDirectory)
    : stageMainPackage(stagingDirectory);
writeFileSync(join(stagingDirectory, "package.json"), JSON.stringify({ ...manifest, version, license }, null, 2));
execFileSync("npm", ["pack", "--silent", "--pack-destination", resolve(outputDirectory)], {
  cwd: stagingDirectory,
  stdio: "inherit",
});
rmSync(stagingDirectory, { recursive: true });
