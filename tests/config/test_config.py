import pytest
from inprocess import in_process as in_process
from inprocess import tiers

from git_ckpt.config.loader import ConfigError, parse

SAMPLE = '[scope]\nwatch = ["data/"]\nmax_size = "1.5 GB"\n'


def test_later_files_override_values_and_add_to_lists(project):
    project.write("../home/.config/git-ckpt/config.toml", '[scope]\nskip = ["*.a", "*.b"]\nlarge_file = 1')
    project.write(".ckpt.toml", '[scope]\nskip = ["*.c"]\nlarge_file = 2')
    project.configure('vault.keep_free_percent = 0\n[scope]\nskip = ["!*.b"]\nlarge_file = 3')
    for name in ("x.a", "x.b", "x.c"):
        project.write(name, "123")
    assert tiers(project, "x.*") == {"x.a": "skipped", "x.b": "git", "x.c": "skipped"}


def test_xdg_config_home(project, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "xdg"))
    project.write("../xdg/git-ckpt/config.toml", 'scope.watch = [".env"]')
    assert tiers(project, ".env") == {".env": "watched"}


def test_a_committed_file_does_not_set_the_vaults_limits(project):
    project.write(".ckpt.toml", "vault.max_size = 0")
    assert "ignoring 'vault.max_size'" in project.ckpt("save").stderr
    assert tiers(project, "node_modules") == {"node_modules": "vault"}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_as_windows_saves_them(encoding):
    content = SAMPLE.replace("\n", "\r\n").encode(encoding)
    assert parse(content, "f") == {"scope.watch": ["data/"], "scope.max_size": 3 << 29}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"[scope", "bad TOML in f: .*line 1|bad TOML in f: .*end of document"),
        (b"[scope]\nwach = []", "unknown key 'scope.wach' in f"),
        (b"[scopes]\nwatch = []", "unknown key 'scopes.*' in f"),
        (b"watch = []", "unknown key 'watch' in f"),
        (b"scope.watch = 'data/'", "'scope.watch' in f must be a list of strings"),
        (b"scope.max_size = 'big'", "'scope.max_size' in f must be a size"),
        (b"scope.max_size = -1", "must be a size"),
        (b"scope.max_size = true", "must be a size"),
        (b"scope.max_seconds = nan", "must be a number"),
        (b"journal.redact = ['(']", "regular expressions"),
        (b"journal.redact = ['a{99999999999999999999}']", "regular expressions"),
        (b"scope.skip = ['./logs']", "write '/logs'"),
        (b"# caf\xe9", "not UTF-8"),
        (b"a = " + b"[" * 5000, "bad TOML"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_mistake_is_named_with_its_file(content, message):
    with pytest.raises(ConfigError, match=message):
        parse(content, "f")


def test_broken_settings_stop_a_save_but_not_a_restore(project):
    project.write(".ckpt.toml", 'scope.skip = ["logs/"]')
    project.ckpt("save", "a")
    project.write(".ckpt.toml", "[scope]\nwach = []")
    project.write("logs/new", "x")
    assert project.ckpt("save", status=1).stderr == (
        f"error: unknown key 'scope.wach' in {project.root}/.ckpt.toml\nhint: did you mean 'scope.watch'?\n"
    )
    assert "last good content" in project.ckpt("restore", "a").stderr
    assert (project.read(".ckpt.toml"), project.read("logs/new")) == ('scope.skip = ["logs/"]', "x")
