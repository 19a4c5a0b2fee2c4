"""Package clients and a private registry, outside and inside. lab/jobs.py says what a job is."""

import base64
import json

import pytest

from lab.jobs import Desk, Job, compare, each
from lab.machine import PATH
from lab.registries import (AUTHORITY, GREETING, NAME, TOKEN, URL, USER, Registry, basic,
                            install_clients, trust_in_java, with_login)

pytestmark = pytest.mark.tools

ROOTS = "/etc/ssl/certs/ca-certificates.crt"

NPM, NPM_KEY = f"{URL}/npm/", f"//{AUTHORITY}/npm/:"
QUIET = "fetch-retries=0\naudit=false\nupdate-notifier=false\n"
NPMRC = f"registry={NPM}\n{QUIET}"
BEARER = f"{NPMRC}{NPM_KEY}_authToken={TOKEN}\n"
NODE = {"package.json": "{}", "~/.npmrc": BEARER}
REQUIRE = "node -p 'require(\"acme\")'"
REQUIRE_SCOPED = "node -p 'require(\"@corp/acme\")'"

NETRC = {"~/.netrc": f"machine {NAME}\n  login {USER}\n  password {TOKEN}\n"}
SIMPLE, SIMPLE_LOGIN = f"{URL}/simple", with_login("/simple")
PIP = "pip install -q --disable-pip-version-check --target lib acme; python3 lib/acme.py"
UV = "uv pip install -q --target lib acme; python3 lib/acme.py"
PYPROJECT = '[project]\nname = "app"\nversion = "1"\nrequires-python = ">=3.9"\n'

CRATE = '[package]\nname = "app"\nversion = "0.1.0"\nedition = "2021"\n[dependencies]\n'
MAIN_RS = {"src/main.rs": 'fn main() { println!("{}", acme::GREETING) }'}
CARGO_CONFIG = ('[registry]\nglobal-credential-providers = ["cargo:token"]\n'
                f'[registries.my-corp]\nindex = "sparse+{URL}/cargo/"\n')
CARGO_TOKEN = {"~/.cargo/credentials.toml": f'[registries.my-corp]\ntoken = "{TOKEN}"\n'}
CARGO = {"~/.cargo/config.toml": CARGO_CONFIG} | CARGO_TOKEN

GO_MOD = {"go.mod": "module app\ngo 1.19\n"}
GO_GET = "go get corp.example/acme@v1.0.0; go doc corp.example/acme.Greeting; cat go.sum"

POM = ("<project><modelVersion>4.0.0</modelVersion><artifactId>app</artifactId><parent><groupId>"
       "example</groupId><artifactId>acme</artifactId><version>1</version></parent>{}</project>")
SERVER = (f"<servers><server><username>{USER}</username><!-- was {TOKEN} -->"
          "<password>{}</password><id>corp.releases</id></server></servers>")
REPOSITORY = (f"<repositories><repository><id>corp.releases</id><url>{URL}/maven</url>"
              "</repository></repositories>")
MAVEN = ("MAVEN_OPTS='-XX:TieredStopAtLevel=1 -XX:+UseSerialGC' mvn -B -q validate >&2;"
         "cat ~/.m2/repository/example/acme/1/acme-1.pom")
CONDA = "micromamba create -y -p ./env acme >&2; env/bin/acme"


def job(name, script, files=None, **more):
    def prepare(host, internet):
        if "mvn" in script:
            trust_in_java(host, internet)
        return {"NODE_EXTRA_CA_CERTS": ROOTS, "SSL_CERT_FILE": ROOTS,
                "MAMBA_SSL_VERIFY": ROOTS}

    return Job(name, script, more.pop("shows", GREETING), files or {}, prepare=prepare, **more)


JOBS = [
    job("npm-bearer", f"npm install acme >&2; {REQUIRE}", NODE, after="cat package*.json"),
    job("npm-variable", f"npm install @corp/acme >&2; {REQUIRE_SCOPED}",
        NODE | {".npmrc": f"@corp:registry={NPM}\n",
                "~/.npmrc": f"{QUIET}save-exact=true\n{NPM_KEY}_authToken=${{CORP_JWT}}\n"},
        env={"CORP_JWT": TOKEN}, after="cat package.json"),
    job("npm-basic", "npx --yes acme", {"~/.npmrc": f'{NPMRC}{NPM_KEY}_auth="{basic()}"\n'}),
    job("npm-password", f"npm install acme >&2; {REQUIRE}",
        {"package.json": "{}",
         "~/ci/npmrc": f"{QUIET}{NPM_KEY}username={USER}\n"
                       f"{NPM_KEY}_password={base64.b64encode(TOKEN.encode()).decode()}\n"},
        env={"NPM_CONFIG_USERCONFIG": "~/ci/npmrc", "npm_config_registry": NPM}),
    job("pnpm-add", f"pnpm add acme >&2; {REQUIRE}; {REQUIRE_SCOPED}", NODE,
        before="pnpm add @corp/acme",
        after="cat pnpm-lock.yaml; grep storeDir node_modules/.modules.yaml"),
    job("pnpm-home", f"pnpm add acme >&2; {REQUIRE}", NODE, env={"PNPM_HOME": "~/.pnpm"},
        before="pnpm add @corp/acme"),
    job("yarn", f"yarn add @corp/acme >&2; {REQUIRE_SCOPED}",
        {"package.json": "{}", "~/.npmrc": f"always-auth=true\n{NPM_KEY}_authToken={TOKEN}\n",
         "~/.yarnrc": f'registry "{NPM}"\ndisable-self-update-check true\n'},
        after="cat yarn.lock"),
    job("bun-npmrc", f"bun add acme >&2; {REQUIRE}", NODE, after="cat bun.lock"),
    job("bun-bunfig", f"bun add @corp/acme >&2; {REQUIRE_SCOPED}",
        {"package.json": "{}",
         "~/.bunfig.toml": f'[install.scopes]\ncorp = {{ token = "$CORP", url = "{NPM}" }}\n'},
        env={"CORP": TOKEN}),
    job("bun-in-home", f"bun add acme >&2; {REQUIRE}", NODE | {"~/.bun/bin/tool": "#!/bin/sh\n"},
        env={"PATH": f"~/.bun/bin:{PATH}"}, before="bun add @corp/acme"),

    job("pip-url", PIP, {"~/.config/pip/pip.conf": f"[global]\nindex-url = {SIMPLE_LOGIN}\n"}),
    job("pip-netrc", PIP, NETRC | {"~/.pip/pip.conf": f"[install]\nindex_url: {SIMPLE}\n"}),
    job("pip-variable", "python3 -m venv --without-pip --system-site-packages v;"
        "v/bin/python -m pip install -q --disable-pip-version-check -r requirements.txt;"
        "v/bin/acme",
        {"requirements.txt": "acme\n"}, env={"PIP_INDEX_URL": SIMPLE_LOGIN}),
    job("uv-variable", UV, env={"UV_INDEX_URL": SIMPLE_LOGIN}),
    job("uv-token-as-user", UV,
        env={"UV_DEFAULT_INDEX": SIMPLE_LOGIN.replace(SIMPLE_LOGIN[8:].split(":")[0] + ":", "")}),
    job("uv-named", "uv add -q acme; uv run -q acme",
        {"pyproject.toml": PYPROJECT,
         "~/.config/uv/uv.toml": f'[[index]]\nurl = "{SIMPLE}"\nname = "corp"\ndefault = true\n'},
        env={"UV_INDEX_CORP_USERNAME": USER, "UV_INDEX_CORP_PASSWORD": TOKEN},
        after="cat uv.lock pyproject.toml; .venv/bin/acme"),
    job("uv-tool", "uvx -q acme", NETRC | {"~/.config/uv/uv.toml": f'index-url = "{SIMPLE}"\n'}),

    job("conda-url", CONDA, {"~/.condarc": f"channels:\n  - {with_login('/conda')}\n"}),
    job("conda-variable", CONDA, env={"CONDA_CHANNELS": with_login("/conda")}),

    job("cargo-run", "cargo run -q",
        CARGO | MAIN_RS | {"Cargo.toml": CRATE + 'acme = { version = "1", registry = "my-corp" }'},
        after="cat Cargo.lock"),
    job("cargo-mirror", "cargo fetch -q; cat Cargo.lock",
        MAIN_RS | {"Cargo.toml": CRATE + 'acme = "1"', "~/.cargo/config.toml":
                   CARGO_CONFIG + '[source.crates-io]\nreplace-with = "my-corp"\n'},
        env={"CARGO_REGISTRIES_MY_CORP_TOKEN": f"Bearer {TOKEN}"}, shows="checksum"),
    job("cargo-install", "cargo install -q --debug --registry my-corp acme; acme; older",
        CARGO | {"~/.cargo/bin/older": "#!/bin/sh\necho older"},
        env={"PATH": f"~/.cargo/bin:{PATH}"}),

    job("go-netrc", GO_GET, GO_MOD | NETRC,
        before=f"go env -w GOPROXY={URL}/go GONOSUMDB=corp.example"),
    job("go-install", "go install corp.example/acme/greet@v1.0.0; greet; older",
        {"~/go/bin/older": "#!/bin/sh\necho older"},
        env={"GOPROXY": f"{with_login('/go')},direct", "GOPRIVATE": "corp.example/*",
             "GONOPROXY": "none", "PATH": f"~/go/bin:{PATH}"}),

    job("maven-mirror", MAVEN,
        {"pom.xml": POM.format(""),
         "~/.m2/settings.xml": '<?xml version="1.0"?>\n<settings xmlns="urn:example">'
         f"{SERVER.format('${env.CORP}')}<mirrors><mirror><id>corp.releases</id>"
         f"<url>{URL}/maven</url><mirrorOf>*</mirrorOf></mirror></mirrors></settings>"},
        env={"CORP": TOKEN}),
    job("maven-profile", MAVEN,
        {"pom.xml": POM.format(""),
         "~/.m2/settings.xml": f"<settings>{SERVER.format(TOKEN)}<profiles><profile><id>work</id>"
         f"{REPOSITORY}</profile></profiles><activeProfiles><activeProfile>work</activeProfile>"
         "</activeProfiles></settings>"}),
]

# Only the project says where the token goes.
UNSURE = [
    job("npm", f"npm install acme >&2; {REQUIRE}",
        {"package.json": "{}", ".npmrc": f"{NPMRC}{NPM_KEY}_authToken=${{NPM_TOKEN}}\n"},
        env={"NPM_TOKEN": TOKEN}),
    job("uv", UV, NETRC | {"pyproject.toml": f'{PYPROJECT}[[tool.uv.index]]\nurl = "{SIMPLE}"\n'}),
    job("cargo", "cargo fetch -q; cat Cargo.lock",
        CARGO_TOKEN | MAIN_RS | {".cargo/config.toml": CARGO_CONFIG, "Cargo.toml":
                                 CRATE + 'acme = { version = "1", registry = "my-corp" }'},
        shows="checksum"),
]

DUMP = "env; find ~ /run/fwctl -type f -size -64k -not -path \"$PWD/*\" -exec cat {} +"


@pytest.fixture(autouse=True)
def registry(host, internet):
    install_clients(host)
    return Registry(internet)


def named(*names):
    return each([job for job in JOBS if job.name in names])


@each(JOBS)
def test_a_job_gives_the_same_result_inside(job, fwctl, host, internet):
    process = compare(job, fwctl, host, internet)
    assert process.log.records(event="request", host=NAME, verdict="allow")
    assert not process.log.records(verdict="deny")


@each(JOBS)
def test_no_token_is_written_down_or_inside(job, fwctl, host, internet):
    desk = Desk(Job(job.name, "", "", job.files, job.env), fwctl, host, internet)
    desk.fwctl("init")
    process = fwctl.run("--", "sh", "-c", DUMP, env=desk.env).check()
    seen = (process.stdout + process.stderr + json.dumps(process.log.records())
            + (host.workspace / "fwctl.yaml").read_text())
    for spelling in ("5f0c1b9a", basic(), base64.b64encode(TOKEN.encode()).decode()):
        assert spelling not in seen


@each(UNSURE)
def test_a_project_alone_cannot_say_where_a_token_goes(job, fwctl, host, internet, registry):
    desk = Desk(job, fwctl, host, internet)
    assert "a token is not sent" in desk.fwctl("init").stderr
    desk.fwctl("allow", URL)
    result, process = desk.inside()
    assert result.status != 0 and not any(TOKEN in (sent or "") or basic() in (sent or "")
                                          for _, sent in registry.requests)

    secret = process.stderr.partition("add to the policy's secrets: ")[2].splitlines()[0]
    policy = host.workspace / "fwctl.yaml"
    host.put(policy, policy.read_text().replace(f"# - {secret}", f"- {secret}"))
    assert AUTHORITY in desk.fwctl("trust").stdout
    result, process = desk.inside()
    assert job.shows in result.output, process


@named("pip-url", "uv-variable", "uv-named")
def test_with_no_policy_only_the_private_index_is_asked(job, fwctl, host, internet):
    desk = Desk(job, fwctl, host, internet)
    desk.env |= {"PIP_RETRIES": "0", "UV_HTTP_RETRIES": "0"}
    result, process = desk.inside("--use", "pypi", "--env", "PIP_RETRIES", "--env",
                                  "UV_HTTP_RETRIES")
    assert result.status != 0 and f"fwctl allow {NAME}" in process.stderr
    assert {record["host"] for record in process.log.records() if "host" in record} == {NAME}


@each([
    job("npm", "npm cache add acme $MORE", NODE, env={"FLAG": "--offline"}),
    job("uv", "uv pip install --target /tmp/lib acme $MORE",
        {"requirements.txt": ""}, env={"UV_INDEX_URL": SIMPLE_LOGIN, "FLAG": "--offline"}),
    job("cargo", "cargo fetch $MORE",
        CARGO | MAIN_RS | {"Cargo.toml": CRATE + 'acme = { version = "1", registry = "my-corp" }'},
        env={"FLAG": "--offline"}),
    job("go", "$MORE go mod download corp.example/acme@v1.0.0", GO_MOD,
        env={"GOPROXY": with_login("/go"), "GOSUMDB": "off", "FLAG": "env GOPROXY=off"}),
])
def test_a_cache_lasts_between_runs(job, fwctl, host, internet):
    desk = Desk(job, fwctl, host, internet)
    desk.fwctl("init")
    offline = ["--env", f"MORE={job.env['FLAG']}"]
    assert desk.inside(*offline)[0].status != 0
    desk.inside()[1].check()
    desk.inside(*offline)[1].check()
