"""The manifests, on a real API server. It admits and validates them, and starts no pod.

KUBERAY_CRDS names KubeRay's folder ray-operator/config/crd/bases.
"""

import json
import os
import shutil
import subprocess

import pytest
import yaml

from tests.support.cluster import wait_until
from tests.support.hosts import needs_namespaces, network
from tests.support.paths import ROOT

PROGRAMS = ("etcd", "kube-apiserver", "kubectl", "openssl")
pytestmark = [
    pytest.mark.slow,
    needs_namespaces,
    pytest.mark.skipif(not all(map(shutil.which, PROGRAMS)), reason=f"needs {PROGRAMS}"),
]
FILES = sorted((ROOT / "cluster" / "kubernetes").glob("*.yaml"))


@pytest.fixture(scope="module")
def kubectl():
    with network() as net:
        host = net.laptop
        host.shell(f"cd {host.home} && openssl genrsa -out key 2048")
        host.shell(f"echo made-up,me,1,system:masters >{host.home}/tokens")
        host.serve("etcd")
        host.serve(
            "kube-apiserver",
            *(
                "--etcd-servers=http://127.0.0.1:2379",
                "--cert-dir=certs",
                "--token-auth-file=tokens",
            ),
            *("--service-account-key-file=key", "--service-account-signing-key-file=key"),
            *("--service-account-issuer=test", "--disable-admission-plugins=ServiceAccount"),
            *(f"--advertise-address={host.address}", f"--bind-address={host.address}"),
        )
        client = ["kubectl", f"--server=https://{host.address}:6443", "--token=made-up"]
        client += [f"--certificate-authority={host.home}/certs/apiserver.crt"]
        client += [f"--cache-dir={host.home}/cache", "--kubeconfig=/dev/null"]

        def kubectl(*arguments, given=None):
            command = [*host.prefix, *client, *arguments]
            return subprocess.run(command, input=given, capture_output=True, text=True)

        strict = "pod-security.kubernetes.io/enforce=restricted"
        wait_until(lambda: kubectl("label", "namespace", "default", strict).returncode == 0, 120)
        yield kubectl


def filled(file):
    return file.read_text().replace("REGISTRY", "registry.example.com/team")


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.name)
def test_every_pod_is_admitted_under_the_restricted_standard(kubectl, file):
    *_, resource = yaml.safe_load_all(filled(file))
    spec = resource["spec"].get("rayClusterSpec", resource["spec"])
    templates = [group["template"] for group in (spec["headGroupSpec"], *spec["workerGroupSpecs"])]
    if resource["kind"] == "RayJob":
        templates.append(resource["spec"]["submitterPodTemplate"])
    for template in templates:
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "it"}, **template}
        done = kubectl("create", "--dry-run=server", "-f", "-", given=json.dumps(pod))
        assert done.returncode == 0, done.stderr
    del pod["spec"]["securityContext"]
    assert (
        "violates" in kubectl("create", "--dry-run=server", "-f", "-", given=json.dumps(pod)).stderr
    )


@pytest.mark.skipif("KUBERAY_CRDS" not in os.environ, reason="needs KUBERAY_CRDS")
def test_kuberays_own_schema_takes_the_manifests_and_refuses_a_misspelling(kubectl):
    assert kubectl("create", "-f", os.environ["KUBERAY_CRDS"]).returncode == 0
    assert kubectl("wait", "crd", "--all", "--for=condition=Established").returncode == 0
    for file in FILES:
        done = kubectl("apply", "-f", "-", given=filled(file))
        assert done.returncode == 0, done.stderr
        wrong = filled(file).replace("maxReplicas", "maxReplica")
        assert "unknown field" in kubectl("apply", "-f", "-", given=wrong).stderr
