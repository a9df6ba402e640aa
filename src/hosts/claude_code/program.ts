// `token-aware install` regenerates this file with the program's absolute path.
export const PROGRAM: string = "token-aware";
