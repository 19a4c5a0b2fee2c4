"""Which token a `registry` secret sends, and where. curl stands for the clients."""

import re

import pytest

from lab.fwctl import allowing
from lab.plan import OTHER
from lab.registries import AUTHORITY, NAME, TOKEN, URL, USER, Registry, basic, with_login

PACKAGE = f"{URL}/npm/acme"
NPMRC = f"registry={URL}/npm/\n//{AUTHORITY}/npm/:_authToken={{}}\n"
CARGO = {".cargo/config.toml": '[registries.corp]\nindex = "sparse+https://{}/"\n',
         ".cargo/credentials.toml": f'[registries.corp]\ntoken = "{TOKEN}"\n'}


@pytest.fixture
def registry(internet):
    return Registry(internet)


@pytest.fixture
def env(host):
    host.shell("cd /etc; rm -rf apt conda npmrc pip.conf xdg/pip")
    return {"HOME": host.home, "PATH": "/usr/bin:/bin"}


def sending(host=AUTHORITY, **more):
    return allowing(URL, OTHER.name, secrets=[{"registry": host, **more}])


def furnish(host, files):
    for path, text in files.items():
        host.put(host.home / path, text)


def placeholder(sandbox, file):
    return re.search(r"fwctl-placeholder-\w+", sandbox.run("sh", "-c", f"cat {file}").stdout)[0]


def status(sandbox, *flags):
    return sandbox.run("curl", "-so", "/dev/null", "-w", "%{http_code}", *flags, PACKAGE).stdout


def test_a_renewed_token_works_after_a_reload(fwctl, host, env, registry):
    furnish(host, {".npmrc": NPMRC.format("expired")})
    sandbox = fwctl.sandbox(policy=sending(), env=env)
    bearer = ["--oauth2-bearer", placeholder(sandbox, "~/.npmrc")]
    assert status(sandbox, *bearer) == "401"

    furnish(host, {".npmrc": f"save-exact=true\n{NPMRC.format(TOKEN)}"})
    fwctl("reload", env=env).check()
    assert status(sandbox, *bearer) == "200"


def test_a_user_with_no_token_can_start(fwctl, env, registry):
    assert status(fwctl.sandbox(policy=sending(), env=env)) == "401"


def test_only_a_placeholder_of_that_host_passes(fwctl, host, env, registry):
    furnish(host, {".netrc": f"machine {NAME} login {USER} password {TOKEN}",
                   ".npmrc": f"//{OTHER.name}/:_authToken=for-the-other"})
    policy = sending()
    policy["secrets"].append({"registry": OTHER.name})
    sandbox = fwctl.sandbox(policy=policy, env=env)
    own, other = placeholder(sandbox, "~/.netrc"), placeholder(sandbox, "~/.npmrc")

    for flags in (["--oauth2-bearer", other], ["-u", f"{own}:{'x' * 30}"], ["-b", f"a={own}"],
                  ["-u", f"{'x' * 30}:{own}"], ["-u", "a:b"]):
        assert status(sandbox, *flags) == "403"
    assert registry.requests == []
    assert status(sandbox, "--netrc") == "200"
    assert registry.requests == [("/npm/acme", f"Basic {basic()}")]


@pytest.mark.parametrize("tied_to, is_sent",
                         [(OTHER.name, False), (NAME, False), (AUTHORITY, True)])
def test_a_policy_cannot_send_a_token_elsewhere(fwctl, host, env, tied_to, is_sent):
    furnish(host, {path: text.format(tied_to) for path, text in CARGO.items()})
    host.put(".cargo/config.toml", CARGO[".cargo/config.toml"].format(AUTHORITY))
    shown = fwctl.run("--", "sh", "-c", "cat ~/.cargo/*.toml", policy=sending(ids=["corp"]),
                      env=env)
    assert ("fwctl-placeholder" in shown.check().stdout) == is_sent


@pytest.mark.parametrize("secret, error", [
    ({"registry": NAME, "hosts": [OTHER.name]}, "goes only to that host; remove hosts"),
    ({"registry": NAME, "file": "~/.netrc"}, "remove file"),
    ({"registry": "*.example"}, "a registry is one host"),
    ({"registry": "203.0.113.1"}, "only over verified TLS"),
    ({"env": "KEY", "hosts": [NAME], "ids": ["corp"]}, "only a registry has ids"),
])
def test_a_bad_secret_is_refused(fwctl, secret, error):
    result = fwctl.run("--", "true", policy={"secrets": [secret]})
    assert result.status != 0 and error in result.stderr


@pytest.mark.parametrize("outside, inside", [
    (with_login("/simple"), f"{URL}/simple"),
    (f"{URL}/simple?token=planted", f"{URL}/simple"),
    (f"{URL}/t/planted/simple", f"{URL}/simple"),
    (f"{URL}/${{PLANTED}}/simple", URL),
    (f"https://ada:pl/anted@{NAME}/simple", "https://left-out-by-fwctl.invalid"),
    (f"http://planted@{NAME}/a https://:planted@{NAME}/b", f"http://{NAME}/a https://{NAME}/b"),
])
def test_with_no_secret_an_index_stays_and_its_token_goes(fwctl, env, outside, inside):
    env |= {"PIP_INDEX_URL": outside, "PLANTED": "planted"}
    assert fwctl.run("--", "printenv", "PIP_INDEX_URL", env=env).stdout == f"{inside}\n"


def test_a_file_that_a_workload_can_write_reads_out_no_variable(fwctl, host, env):
    file = host.put("npmrc", "registry=https://${MINE}/\nmessage=file://${MINE}\nsave-exact=true\n"
                             f"@corp:registry=https://ada:${{MINE}}@{AUTHORITY}/\n")
    (host.home / ".npmrc").symlink_to(file)
    shown = fwctl.run("--", "cat", host.home / ".npmrc", policy=sending(),
                      env=env | {"MINE": "planted"}).stdout
    assert "planted" not in shown and "save-exact=true" in shown
    assert re.search(rf":fwctl-placeholder-\w+@{AUTHORITY}", shown)


def test_a_file_that_was_saved_on_windows_is_read(fwctl, host, env):
    host.put(host.home / ".npmrc", f"\ufeffregistry={URL}/npm/\r\n".encode())
    assert fwctl.run("--", "sh", "-c", "cat ~/.npmrc", env=env).stdout == f"registry={URL}/npm/\n"


def test_a_token_that_is_left_out_is_named(fwctl, host, env):
    furnish(host, {".npmrc": NPMRC.format(TOKEN)})
    assert "token" not in fwctl.run("--", "true", env=env).stderr
    result = fwctl.run("--allow", URL, "--", "sh", "-c", "cat ~/.npmrc", env=env)
    assert result.stdout == f"registry={URL}/npm/\n"
    assert f"secrets: {{registry: {AUTHORITY}}}" in result.stderr


def test_a_token_for_plain_http_is_named_and_can_be_copied(fwctl, host, env):
    furnish(host, {".config/pip/pip.conf": f"[global]\nindex-url = http://planted@{NAME}/\n"})
    command = ["--allow", NAME, "--", "sh", "-c", "cat ~/.config/pip/pip.conf"]
    result = fwctl.run(*command, env=env)
    assert "planted" not in result.stdout and "only over https" in result.stderr
    assert "planted" in fwctl.run("--copy", "~/.config/pip/pip.conf", *command, env=env).stdout


MIRROR = ("<settings><mirrors><mirror><id>a</id><url>" + URL + "</url><mirrorOf>{}</mirrorOf>"
          "</mirror></mirrors></settings>")


@pytest.mark.parametrize("sign, preset, is_replaced, files, variables", [
    ("setup.py", "pypi", True, {}, {"PIP_INDEX_URL": URL}),
    ("setup.py", "pypi", False, {}, {"PIP_EXTRA_INDEX_URL": URL}),
    ("setup.py", "pypi", False, {}, {"PIP_INDEX_URL": URL, "UV_INDEX": "https://pypi.org/simple"}),
    ("setup.py", "pypi", True,
     {".config/uv/uv.toml": f'index = [{{url = "{URL}", default = true}}]'}, {}),
    ("go.mod", "go", True, {}, {"GOPROXY": f"{URL},direct"}),
    ("go.mod", "go", False, {}, {"GOPROXY": f"{URL}|https://proxy.golang.org"}),
    ("Cargo.toml", "rust", False, {}, {"CARGO_REGISTRIES_CORP_INDEX": f"sparse+{URL}"}),
    ("Cargo.toml", "rust", True, {".cargo/config.toml": '[source.crates-io]\nreplace-with = "a"\n'
                                  f'[source.a]\nregistry = "sparse+{URL}"'}, {}),
    ("pom.xml", "maven", True, {".m2/settings.xml": MIRROR.format("*")}, {}),
    ("pom.xml", "maven", False, {".m2/settings.xml": MIRROR.format("*,!central")}, {}),
])
def test_init_suggests_no_index_that_is_replaced(fwctl, host, env, sign, preset, is_replaced, files,
                                                 variables):
    host.put(sign, "")
    furnish(host, files)
    policy = fwctl("init", env=env | variables).check().stdout
    assert NAME in policy and (f"- {preset} " in policy) != is_replaced


def test_init_holds_back_the_login_of_a_forge(fwctl, host, env):
    furnish(host, {".netrc": "machine github.com login ada password planted"})
    policy = fwctl("init", env=env | {"GOPRIVATE": "github.com/acme/*"}).check().stdout
    assert "  # - {registry: github.com:443}" in policy


def test_allow_from_knows_each_client(fwctl, host, env):
    fwctl("init", env=env).check()
    fwctl("allow", "--from", "go", env=env | {"GOPROXY": with_login("/go")}).check()
    policy = (host.workspace / "fwctl.yaml").read_text()
    assert NAME in policy and "planted" not in policy
