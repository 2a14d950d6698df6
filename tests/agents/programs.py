"""How each real agent is pointed at the scripted model and run headless, and what its tools are called."""

import json
import os
from pathlib import Path

from model_mock import Call


def _write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


class Program:
    """`write` and `shell` give one call. `delegate` gives the replies that have a subagent do something."""

    resume = "--resume "

    def __init__(self, url):
        self.home = Path(os.environ["HOME"])
        self.environment = self.set_up(url)

    def preparing(self, line):
        """A line that comes before the one that starts the agent, as it has to be run here."""
        return line


class Claude(Program):
    name = "claude"

    def set_up(self, url):
        return {
            "ANTHROPIC_BASE_URL": url,
            "ANTHROPIC_API_KEY": "dummy",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "DISABLE_AUTOUPDATER": "1",
            "MCP_TIMEOUT": "120000",
        }

    def headless(self, words, prompt):
        return [*words, "-p", prompt, "--permission-mode", "default", "--allowedTools", "Bash,Write,Agent,Skill"]

    def write(self, path, text):
        return Call("Write", {"file_path": str(path), "content": text})

    def shell(self, line):
        return Call("Bash", {"command": line})

    def delegate(self, prompt):
        task = {"description": "help", "prompt": prompt, "subagent_type": "general-purpose"}
        return [[Call("Agent", {**task, "run_in_background": False})]]


class Gemini(Program):
    name = "gemini"

    def set_up(self, url):
        settings = {
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "privacy": {"usageStatisticsEnabled": False},
            "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
        }
        _write(self.home / ".gemini/settings.json", json.dumps(settings))
        return {"GOOGLE_GEMINI_BASE_URL": url, "GEMINI_API_KEY": "dummy", "GEMINI_CLI_TRUST_WORKSPACE": "true"}

    def headless(self, words, prompt):
        return [*words, "-p", prompt, "--approval-mode", "yolo", "-m", "gemini-2.5-flash"]

    def write(self, path, text):
        return Call("write_file", {"file_path": str(path), "content": text})

    def shell(self, line):
        return Call("run_shell_command", {"command": line})

    def delegate(self, prompt):
        return [[Call("invoke_agent", {"agent_name": "generalist", "prompt": prompt})]]


class Codex(Program):
    name = "codex"
    resume = "resume "

    def set_up(self, url):
        _write(
            self.home / ".codex/config.toml",
            f"""model = "gpt-5.5"
            model_provider = "mock"
            check_for_update_on_startup = false
            features.multi_agent_v2 = true
            analytics.enabled = false
            model_providers.mock = {{ name = "mock", base_url = "{url}/v1", wire_api = "responses" }}
            projects."{self.home.parent}/project".trust_level = "trusted"
            """,
        )
        return {}

    def headless(self, words, prompt):
        unattended = ["--dangerously-bypass-hook-trust", "--dangerously-bypass-approvals-and-sandbox"]
        return [words[0], "exec", *unattended, *words[1:], prompt]

    def write(self, path, text):
        return Call("apply_patch", f"*** Begin Patch\n*** Add File: {path}\n+{text}*** End Patch\n")

    def shell(self, line):
        return Call("exec_command", {"cmd": line, "login": False})

    def delegate(self, prompt):
        task = {"task_name": "helper", "message": prompt, "fork_turns": "none"}
        return [[Call("collaboration.spawn_agent", task)], [Call("collaboration.wait_agent", {})]]


class Opencode(Program):
    name = "opencode"
    resume = "--session "

    def set_up(self, url):
        provider = {"npm": "@ai-sdk/openai-compatible", "options": {"baseURL": f"{url}/v1"}, "models": {"m": {}}}
        return {
            "OPENCODE_CONFIG_CONTENT": json.dumps({"provider": {"mock": provider}, "share": "disabled"}),
            "OPENCODE_DISABLE_MODELS_FETCH": "1",
            "OPENCODE_DISABLE_AUTOUPDATE": "1",
            "OPENCODE_DISABLE_LSP_DOWNLOAD": "1",
            "npm_config_offline": "true",
        }

    def headless(self, words, prompt):
        return [words[0], "run", *words[1:], "--auto", "-m", "mock/m", prompt]

    def write(self, path, text):
        return Call("write", {"filePath": str(path), "content": text})

    def shell(self, line):
        return Call("bash", {"command": line, "description": "run"})

    def delegate(self, prompt):
        return [[Call("task", {"description": "help", "prompt": prompt, "subagent_type": "general"})]]


class Copilot(Program):
    name = "copilot"
    resume = "--resume="

    def set_up(self, url):
        return {
            "COPILOT_PROVIDER_BASE_URL": f"{url}/v1",
            "COPILOT_MODEL": "mock",
            "COPILOT_OFFLINE": "true",
            "COPILOT_AUTO_UPDATE": "false",
            "GITHUB_COPILOT_PROMPT_MODE_REPO_HOOKS": "true",
            "GITHUB_COPILOT_PROMPT_MODE_WORKSPACE_MCP": "true",
        }

    def headless(self, words, prompt):
        return [*words, "-p", prompt, "--allow-all"]

    def write(self, path, text):
        return Call("create", {"path": str(path), "file_text": text})

    def shell(self, line):
        return Call("bash", {"command": line, "description": "run"})

    def delegate(self, prompt):
        return [
            [Call("task", {"name": "help", "description": "help", "prompt": prompt, "agent_type": "general-purpose"})]
        ]


class Opencode2(Opencode):
    def set_up(self, url):
        return {**super().set_up(url), "PATH": f"{os.environ['PYTEST_OPENCODE2']}:{os.environ['PATH']}"}

    def headless(self, words, prompt):
        return [*super().headless(words, prompt), "--standalone"]

    def preparing(self, line):
        return f"{line} --standalone" if line.startswith("opencode") else line  # or it would leave its service running

    def write(self, path, text):
        return Call("write", {"path": str(path), "content": text})

    def shell(self, line):
        return Call("shell", {"command": line})

    def delegate(self, prompt):
        return [[Call("subagent", {"description": "help", "prompt": prompt, "agent": "general"})]]


class Qwen(Program):
    name = "qwen"

    def set_up(self, url):
        settings = {"privacy": {"usageStatisticsEnabled": False}, "general": {"enableAutoUpdate": False}}
        _write(self.home / ".qwen/settings.json", json.dumps(settings))
        return {"OPENAI_BASE_URL": f"{url}/v1", "OPENAI_API_KEY": "dummy", "OPENAI_MODEL": "mock"}

    def headless(self, words, prompt):
        return [*words, "-p", prompt, "--yolo"]

    def write(self, path, text):
        return Call("write_file", {"file_path": str(path), "content": text})

    def shell(self, line):
        return Call("run_shell_command", {"command": line})

    def delegate(self, prompt):
        task = {"description": "help", "prompt": prompt, "subagent_type": "general-purpose"}
        return [[Call("agent", {**task, "run_in_background": False})]]


class Droid(Program):
    name = "droid"

    def set_up(self, url):
        model = {"model": "mock", "baseUrl": f"{url}/v1", "apiKey": "dummy", "provider": "generic-chat-completion-api"}
        settings = {"customModels": [{**model, "displayName": "mock"}], "cloudSessionSync": False}
        _write(self.home / ".factory/settings.json", json.dumps(settings))
        return {"FACTORY_API_KEY": "dummy", "FACTORY_DROID_AUTO_UPDATE_ENABLED": "false"}

    def headless(self, words, prompt):
        return [words[0], "exec", *words[1:], "--skip-permissions-unsafe", "-m", "custom:mock-0", prompt]

    def write(self, path, text):
        return Call("Create", {"file_path": str(path), "content": text})

    def shell(self, line):
        return Call("Execute", {"command": line, "summary": "run"})

    def delegate(self, prompt):
        """Its subagents need a service that does not start here, so it does the helper's work itself."""
        return [[self.shell("echo helped > helper.txt")]]


PROGRAMS = {each.__name__.lower(): each for each in (Claude, Gemini, Codex, Opencode, Opencode2, Copilot, Qwen, Droid)}
