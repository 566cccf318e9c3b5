"""The files for platforms that the tests cannot start, through the checks that can run."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.support.paths import ROOT

CLUSTER, DOCKER = ROOT / "cluster", ROOT / "docker"
IMAGES = {"REGISTRY/marl-rllib:cpu", "REGISTRY/marl-rllib:cuda"}


def program(name):
    folders = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return shutil.which(name, path=folders) or pytest.skip(f"needs {name}")


def passes(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def manifests():
    files = sorted((CLUSTER / "kubernetes").glob("*.yaml"))
    return {each["kind"]: each for file in files for each in yaml.safe_load_all(file.read_text())}


def groups(spec):
    return [spec["headGroupSpec"], *spec["workerGroupSpecs"]]


@pytest.fixture(params=["RayCluster", "RayJob"])
def ray_cluster(request):
    spec = manifests()[request.param]["spec"]
    return spec.get("rayClusterSpec", spec)


@pytest.mark.parametrize("cloud", ["aws", "gcp"])
def test_an_autoscaler_file_with_rays_defaults_is_valid_closed_and_on_spot(cloud):
    from ray.autoscaler._private.util import prepare_config, validate_config

    config = prepare_config(yaml.safe_load((CLUSTER / f"{cloud}.yaml").read_text()))
    validate_config(config)
    assert config["auth_mode"] == "token"
    assert not re.search(r"0\.0\.0\.0|pip install|ray stop", json.dumps(config))
    nodes = config["available_node_types"]
    spot = {name for name, node in nodes.items() if '"spot"' in json.dumps(node).lower()}
    assert spot == nodes.keys() - {config["head_node_type"]}
    assert {config["docker"]["image"], nodes["gpu"]["docker"]["worker_image"]} == IMAGES


@pytest.mark.parametrize("cloud", ["aws", "gcp"])
def test_rays_launcher_shows_a_gpu_workers_container_its_gpus(cloud):
    from ray.autoscaler._private.command_runner import DockerCommandRunner

    config, commands = yaml.safe_load((CLUSTER / f"{cloud}.yaml").read_text()), []
    docker = config["docker"] | config["available_node_types"]["gpu"]["docker"]
    host = {"log_prefix": "", "node_id": "0", "provider": None, "cluster_name": "marl"}
    host |= {"auth_config": config["auth"], "process_runner": None, "use_internal_ip": True}
    runner = DockerCommandRunner(docker | {"disable_shm_size_detection": True}, **host)
    answers = {"Runtimes": b"nvidia-container-runtime", "Config.Env": b'["HOME=/home/marl"]'}

    def over_ssh(command, **_):
        commands.append(command)
        return next((it for key, it in answers.items() if key in command), b"docker")

    runner.ssh_command_runner.run = over_ssh
    runner.run_init(as_head=False, file_mounts={}, sync_run_yet=True)
    (started,) = (each for each in commands if "docker run" in each)
    assert "--runtime=nvidia" in started and "--env NVIDIA_VISIBLE_DEVICES=all" in started
    assert "marl-rllib:cuda" in started and "--env-file" in started


def test_the_aws_nodes_are_requests_that_ec2s_api_describes():
    from botocore.loaders import Loader
    from botocore.model import ServiceModel
    from botocore.validate import validate_parameters

    ec2 = ServiceModel(Loader().load_service_model("ec2", "service-2"))
    shape = ec2.operation_model("RunInstances").input_shape
    config = yaml.safe_load((CLUSTER / "aws.yaml").read_text())
    for node in config["available_node_types"].values():
        validate_parameters({**node["node_config"], "MinCount": 1, "MaxCount": 1}, shape)
        assert node["node_config"]["InstanceType"] in shape.members["InstanceType"].enum


def test_a_kuberay_cluster_is_closed_and_scales_gpus_from_none(ray_cluster):
    assert f"\nray=={ray_cluster['rayVersion']}\n" in (ROOT / "constraints.txt").read_text()
    assert ray_cluster["authOptions"] == {"mode": "token"}
    assert ray_cluster["headGroupSpec"]["serviceType"] == "ClusterIP"
    pods = [group["template"]["spec"] for group in groups(ray_cluster)]
    assert {pod["containers"][0]["image"] for pod in pods} == IMAGES
    assert all(pod["securityContext"]["runAsNonRoot"] for pod in pods)
    gpu = ray_cluster["workerGroupSpecs"][-1]
    assert pods[-1]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"]
    assert ray_cluster["enableInTreeAutoscaling"] and gpu["minReplicas"] == 0 < gpu["maxReplicas"]


def test_the_pod_that_submits_a_rayjob_is_as_restricted_as_its_head():
    job = manifests()["RayJob"]["spec"]
    submitter = job["submitterPodTemplate"]["spec"]
    head = job["rayClusterSpec"]["headGroupSpec"]["template"]["spec"]
    assert submitter["securityContext"] == head["securityContext"]
    for key in ("image", "securityContext"):
        assert submitter["containers"][0][key] == head["containers"][0][key]
    assert submitter["restartPolicy"] == "Never"  # a Job refuses a pod's default


@pytest.mark.slow
def test_pods_pass_kubernetes_strict_schema(ray_cluster):
    from kubernetes_validate import ValidationError, validate

    validate(manifests()["ConfigMap"], "1.33", strict=True)
    for group in groups(ray_cluster):
        pod = {"apiVersion": "v1", "kind": "Pod", **group["template"]}
        validate(pod, "1.33", strict=True)
    pod["spec"]["containers"][0]["envForm"] = []
    with pytest.raises(ValidationError):
        validate(pod, "1.33", strict=True)


def test_kuberays_autoscaler_reads_the_groups(ray_cluster):
    from ray.autoscaler._private.kuberay.autoscaling_config import (
        _derive_autoscaling_config_from_ray_cr,
    )

    resource = {"metadata": {"name": "marl", "namespace": "default"}, "spec": ray_cluster}
    nodes = _derive_autoscaling_config_from_ray_cr(resource)["available_node_types"]
    assert nodes["gpu"]["resources"]["GPU"] == 1 and nodes["headgroup"]["resources"]["CPU"] == 0


def test_the_images_copy_what_the_builder_is_given_and_drop_root():
    text = (DOCKER / "Dockerfile").read_text()
    copied = {
        name for names in re.findall(r"^COPY (.*) \S+$", text, re.M) for name in names.split()
    }
    assert copied == set(re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.M))
    assert all((ROOT / name).exists() for name in copied)
    images = text.split("\nFROM base AS ")[1:]
    assert [image.split()[0] for image in images if "\nUSER ${USER_ID}" in image] == ["cpu", "cuda"]
    assert text.count("pip install") == text.count("--constraint /src/constraints.txt")


@pytest.mark.slow
def test_the_dockerfile_passes_hadolint():
    passes(program("hadolint"), "--failure-threshold=style", DOCKER / "Dockerfile")


@pytest.mark.slow
def test_the_scripts_pass_shellcheck():
    passes(program("shellcheck"), CLUSTER / "slurm.sbatch")
    passes(program("shellcheck"), "-", input=manifests()["ConfigMap"]["data"]["launch.sh"])


@pytest.mark.slow
def test_compose_needs_a_token_and_publishes_on_loopback_only():
    command = [program("docker-compose"), "--file", DOCKER / "compose.yaml", "config"]
    variables = {"PATH": os.environ["PATH"]}
    refused = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert refused.returncode and "RAY_AUTH_TOKEN" in refused.stderr
    services = yaml.safe_load(passes(*command, env={**variables, "RAY_AUTH_TOKEN": "x"}))[
        "services"
    ]
    ports = [port for service in services.values() for port in service.get("ports", [])]
    assert [port["host_ip"] for port in ports] == ["127.0.0.1"]
