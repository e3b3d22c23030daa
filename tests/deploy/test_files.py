import re
import shutil
import subprocess

import pytest

from tests.conftest import ROOT
from tests.deploy.stack import (
    CLUSTER,
    DEPLOY,
    SINGLE,
    compose,
    dockerfile,
    image_environment,
    make_secrets,
    program,
    read_yaml,
)
from tests.docs.pages import shown

SERVICES = compose(CLUSTER)["services"]


@pytest.mark.parametrize("files", [SINGLE, CLUSTER], ids=["single", "cluster"])
@pytest.mark.slow
def test_compose_accepts_the_files_and_merges_them_as_the_tests_do(tmp_path, files):
    make_secrets(tmp_path)
    (tmp_path / "deploy/cluster").mkdir()
    for file in (*files, "deploy/base.yml"):
        shutil.copy(ROOT / file, tmp_path / file)
    command = [program("docker-compose"), *(f"--file={file}" for file in files), "config"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    theirs, ours = read_yaml(result.stdout)["services"], compose(files)["services"]
    assert theirs.keys() == ours.keys()
    for name, service in theirs.items():
        assert service["cap_drop"] == ["ALL"]
        assert "image" in service or service["build"]["context"] == str(tmp_path)
        for key in ("command", "entrypoint", "environment", "depends_on", "healthcheck", "read_only"):
            assert bool(service.get(key)) == (key in ours[name]), (name, key)
        assert service.get("environment") == ours[name].get("environment")
        assert {secret["source"] for secret in service["secrets"]} == set(ours[name]["secrets"])
        for key in ("volumes", "ports"):
            assert len(service.get(key, ())) == len(ours[name].get(key, ()))


@pytest.mark.parametrize("name", SERVICES)
def test_a_service_is_pinned_private_and_mounts_what_exists(name):
    service = SERVICES[name]
    assert (
        re.search(r":v?\d+\.\d+\.\d+(-alpine)?$", service["image"])
        if "image" in service
        else service["build"]
    )
    assert all(port.startswith("127.0.0.1:") for port in service.get("ports", ()))
    assert "healthcheck" in service or name == "simulator"
    for key, value in service.get("environment", {}).items():
        if "PASSWORD" in key or "TOKEN" in key:
            assert value.removeprefix("/run/secrets/") in service["secrets"]
    for source, *_, mode in (volume.split(":") for volume in service["volumes"]):
        assert not source.startswith(".") or ((ROOT / source).exists() and mode == "ro")


def test_secrets_are_random_private_readable_in_containers_and_kept(tmp_path):
    folder = make_secrets(tmp_path)
    secrets = {file.name: file.read_text() for file in folder.iterdir()}
    assert secrets.keys() == compose(CLUSTER)["secrets"].keys()
    assert len(set(secrets.values())) == len(secrets)
    assert all(re.fullmatch(r"[0-9a-f]{48}\n", secret) for secret in secrets.values())
    assert folder.stat().st_mode & 0o777 == 0o700
    assert {file.stat().st_mode & 0o777 for file in folder.iterdir()} == {0o644}

    make_secrets(tmp_path, "mqtt_pump")
    again = {file.name: file.read_text() for file in folder.iterdir()}
    assert again.pop("mqtt_pump") and again == secrets


def test_the_image_keeps_state_and_kernels_in_volumes_that_its_user_owns(tmp_path, image):
    user = dockerfile("USER").partition(":")[0]
    owned = dockerfile("RUN").partition(f"install -d -o {user} ")[2].split()
    volumes = [volume.split(":")[1] for volume in SERVICES["tracker"]["volumes"]]
    assert int(user) > 0
    assert set(image_environment().values()) <= set(owned) & set(volumes)

    code = "from tracker.estimators import health; health.observe(health.start('a'), 0, 0.0, 1.0, True)"
    subprocess.run(
        [image / "python", "-c", code], cwd=tmp_path, env={"NUMBA_CACHE_DIR": tmp_path}, check=True
    )
    assert list(tmp_path.rglob("*.nbc"))


def test_every_alert_rule_has_a_case_that_fires_and_one_that_does_not():
    folder = DEPLOY / "prometheus"
    command = [program("promtool"), "test", "rules", folder / "alerts.test.yml"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    rules = [rule["alert"] for group in read_yaml(folder / "alerts.yml")["groups"] for rule in group["rules"]]
    cases = [
        case for test in read_yaml(folder / "alerts.test.yml")["tests"] for case in test["alert_rule_test"]
    ]
    assert {(case["alertname"], "exp_alerts" in case) for case in cases} == {
        (rule, fires) for rule in rules for fires in (True, False)
    }
    manual = shown(ROOT / "docs/reference/metrics.md")
    assert [rule for rule in rules if f"`{rule}`" not in manual] == []
