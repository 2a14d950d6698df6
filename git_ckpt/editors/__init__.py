"""Setting editors up: the plugin for Vim and Neovim, and the extension for VS Code."""

VSCODE = "vscode"
NAMES = ("vim", "nvim", VSCODE)  # as `install` takes them
