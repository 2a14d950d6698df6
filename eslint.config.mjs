import js from "@eslint/js";
import globals from "globals";

export default [
  // git_ckpt/hooks is a link to hooks/.
  { ignores: [".*/", "build/", "dist/", "git_ckpt/"] },
  js.configs.recommended,
  {
    languageOptions: { globals: globals.node },
    rules: { eqeqeq: ["error", "smart"], "no-var": "error", "prefer-const": "error" },
  },
  { files: ["hooks/vscode/**", "tests/vscode/**"], languageOptions: { sourceType: "commonjs" } },
];
