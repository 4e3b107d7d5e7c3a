"""The manifests, against the API's schemas and against the secrets that the manual has people make."""

import re
import shlex
import subprocess

import kubernetes_validate
import pytest
import yaml

from msprof_agent.settings import AgentSettings, AggregatorSettings, load
from tests.support.needs import PROJECT, program

MANUAL = (PROJECT / "docs/kubernetes.md").read_text()
OBJECTS = {
    document["kind"]: document
    for file in (PROJECT / "config/kubernetes").glob("*.yaml")
    for document in yaml.safe_load_all(file.read_text())
}


def pod_of(kind):
    return OBJECTS[kind]["spec"]["template"]["spec"]


@pytest.fixture(scope="module")
def secrets(tmp_path_factory):
    """The files behind the keys of each secret, as the manual's commands give them."""
    program("mosquitto_passwd")
    folder = tmp_path_factory.mktemp("kubernetes")
    (folder / "config").symlink_to(PROJECT / "config")
    [making] = re.findall(r"^config/make-secrets .*", MANUAL, re.MULTILINE)
    subprocess.run(shlex.split(making), cwd=folder, check=True, capture_output=True)
    found = {}
    for name, flags in re.findall(r"create secret generic (\S+) (.*)", MANUAL):
        sources = [folder / path for path in re.findall(r"--from-file=(\S+)", flags)]
        files = [file for source in sources for file in (source, *source.glob("*")) if file.is_file()]
        found[name] = {file.name: file for file in files}
    return found


@pytest.mark.parametrize("version", ["1.25", kubernetes_validate.latest_version()])
@pytest.mark.parametrize("kind", sorted(OBJECTS))
def test_each_object_fits_the_schema(kind, version):
    checked_against = kubernetes_validate.validate(OBJECTS[kind], version, strict=True)
    assert version.startswith(checked_against)


@pytest.mark.parametrize("kind", ["DaemonSet", "StatefulSet"])
def test_each_mounted_key_is_in_its_secret(secrets, kind):
    pod = pod_of(kind)
    secret_of = {
        volume["name"]: volume["secret"]["secretName"] for volume in pod["volumes"] if "secret" in volume
    }
    mounts = [mount for container in pod["containers"] for mount in container["volumeMounts"]]
    keys = [(m["name"], m.get("subPath") or m.get("subPathExpr")) for m in mounts if m["name"] in secret_of]
    single_files = [(volume, key.replace("$(MSPROF_AGENT_NODE)", "npu02")) for volume, key in keys if key]
    assert single_files
    for volume, key in single_files:
        assert key in secrets[secret_of[volume]]


def test_the_agents_settings_name_only_mounted_paths(tmp_path):
    (tmp_path / "agent.toml").write_text(OBJECTS["ConfigMap"]["data"]["agent.toml"])
    settings = load(AgentSettings, tmp_path / "agent.toml")
    [container] = pod_of("DaemonSet")["containers"]
    mounted = {mount["mountPath"] for mount in container["volumeMounts"]}
    files = [settings.tls_ca, settings.token_file, settings.broker_password_file]
    folders = [
        *settings.watch,
        *settings.job_status,
        settings.torch_config_dir,
        settings.heartbeat_file.parent,
    ]
    assert set(map(str, files + folders)) <= mounted


def test_the_heads_settings_find_their_secrets(secrets, monkeypatch):
    _, aggregator = pod_of("StatefulSet")["containers"]
    for variable in aggregator["env"]:
        monkeypatch.setenv(variable["name"], variable["value"])
    settings = load(AggregatorSettings, secrets["msprof-head"]["aggregator.toml"])
    files = [settings.tls_ca, settings.tls_cert, settings.tls_key_file, settings.broker_password_file]
    files += [settings.node_tokens_file, settings.http_token_file, settings.http_read_token_file]
    assert set(map(str, files)) <= {f"/etc/msprof-agent/{key}" for key in secrets["msprof-head"]}


@pytest.mark.parametrize("host", ["msprof-head.msprof.svc", "localhost"])
def test_the_certificate_holds_for_the_service_and_inside_the_pod(secrets, host):
    head = secrets["msprof-head"]
    checks = ["-x509_strict", "-verify_hostname", host, "-CAfile", head["ca.pem"]]
    verified = subprocess.run(
        [program("openssl"), "verify", *checks, head["server.pem"]], capture_output=True
    )
    assert verified.stdout.endswith(b"OK\n"), verified.stderr
