"""What the operator makes of a Sandbox, and what the Orchestrator makes of that."""

import json

import pytest

from jr2_trio.cluster.backend import verdicts
from jr2_trio.cluster.errors import ApiError
from jr2_trio.cluster.kube.views import VolumeClaim
from jr2_trio.cluster.operator.admission import forbidden
from jr2_trio.cluster.operator.definitions import definitions
from jr2_trio.cluster.operator.pod import pod_for
from jr2_trio.cluster.operator.status import awaiting_end, judged, refused, synced, volume_loss
from jr2_trio.cluster.resources import SandboxResourceSpec
from jr2_trio.sandbox.port import SandboxError
from jr2_trio.wire.repos import Fetched, Stale

from .objects import about, at, cache, pod, repo, sandbox

FETCHED = {"code": repo(cache("Fetch", 0))}
STORAGE = {"storage": {"size": "1Gi"}}
HOUSED = {"podUID": "uid-pod", "volumeUID": "uid-claim", "conditions": [{"type": "Started", "status": "True"}]}


def disrupted(reason):
    return {"conditions": [{"type": "DisruptionTarget", "status": "True", "reason": reason}]}


@pytest.mark.parametrize(
    ("its_pod", "reason"),
    [
        (None, "PodDeleted"),
        (pod(uid="another"), "PodDeleted"),
        (pod(deletionTimestamp=at(1)), "PodDeleted"),
        (pod(disrupted("EvictionByEvictionAPI"), deletionTimestamp=at(1)), "PodDeleted"),
        (pod(disrupted("DeletionByTaintManager"), deletionTimestamp=at(1)), "NodeLost"),
        (pod(disrupted("DeletionByPodGC"), deletionTimestamp=at(1)), "NodeLost"),
        (pod({"phase": "Failed", "reason": "Evicted"}), "Evicted"),
        (pod({"phase": "Succeeded"}), "PodSucceeded"),
    ],
)
def test_a_pod_that_is_gone_or_going_is_let_go_and_without_a_volume_the_sandbox_is_lost_for_good(its_pod, reason):
    kept = judged(sandbox(HOUSED, STORAGE), its_pod, FETCHED, at(1))
    assert (kept.phase, kept.pod_uid, kept.volume_uid, kept.has_started) == ("Pending", None, "uid-claim", False)
    lost = sandbox(judged(sandbox(), its_pod, FETCHED, at(1)))
    assert verdicts.loss_of(lost).reason == reason
    assert judged(lost, pod(), FETCHED, at(2)) == lost.status


@pytest.mark.parametrize(
    ("claim", "reason"),
    [
        ({"metadata": about("claim")}, None),
        (None, "VolumeDeleted"),
        ({"metadata": about("another")}, "VolumeDeleted"),
        ({"metadata": about("claim", deletionTimestamp=at(1))}, "VolumeDeleted"),
        ({"metadata": about("claim"), "status": {"phase": "Lost"}}, "VolumeLost"),
    ],
)
def test_a_sandbox_with_a_volume_is_lost_with_that(claim, reason):
    lost = volume_loss(sandbox(HOUSED, STORAGE), claim and VolumeClaim.model_validate(claim), at(1))
    assert (lost and verdicts.loss_of(sandbox(lost)).reason) == reason


def test_a_volume_that_is_not_bound_and_a_pod_that_does_not_end_become_waits_only_in_time():
    unbound = {"type": "PodScheduled", "status": "False", "message": "pod has unbound immediate PersistentVolumeClaims"}
    pending, ending, housed = (
        pod({"conditions": [unbound]}, node=None),
        pod(deletionTimestamp=at(0)),
        sandbox(HOUSED, STORAGE),
    )
    for second, is_wait in ((5, False), (60, True)):
        statuses = judged(housed, pending, {}, at(second)), awaiting_end(housed, ending, at(second))
        assert [verdicts.wait_of(status) is not None for status in statuses] == [is_wait] * 2


@pytest.mark.parametrize(
    ("repos", "ready", "fresh"),
    [
        ({}, "RepoMissing", ""),
        ({"code": repo()}, "RepoPending", ""),
        ({"code": repo(cache("Fetch", -1))}, "RepoPending", ""),
        ({"code": repo(cache("Fetch", 1, node="another"))}, "RepoPending", ""),
        ({"code": repo(cache("Probe", 1, error="denied", present=False))}, "RepoPending", ""),
        ({"code": repo(cache("Clone", -1, error="denied", present=False))}, "RepoPending", ""),
        ({"code": repo(cache("Clone", 0, error="denied", present=False))}, "RepoCloneFailed", ""),
        ({"code": repo(cache("Fetch", 0, error="offline"))}, "PodReady", "FetchFailed"),
        (FETCHED, "PodReady", "Fetched"),
    ],
)
def test_a_sandbox_is_ready_once_its_node_has_each_repo_and_has_tried_to_fetch_it_since(repos, ready, fresh):
    status = judged(sandbox(), pod(), repos, at(5))
    assert (status.condition("Ready").reason, status.condition("ReposFresh").reason) == (ready, fresh)
    assert (verdicts.start_failure(status) is not None) == (ready == "RepoCloneFailed")


def test_a_ready_sandbox_stays_ready_without_its_repo_and_an_unchanged_status_keeps_its_times():
    ready = sandbox(judged(sandbox(), pod(), FETCHED, at(1)))
    assert judged(ready, pod(), {}, at(2)).phase == "Ready"
    assert judged(ready, pod(), FETCHED, at(99)) == ready.status


def test_only_a_verdict_of_the_scheduler_or_the_quota_is_a_wait():
    def wait(*conditions):
        return verdicts.wait_of(judged(sandbox(), pod({"conditions": conditions}, node=None), {}, at(1)))

    assert wait() is None
    assert wait({"type": "PodScheduled", "status": "False", "message": "0/1 nodes"}).on == "node"
    assert verdicts.wait_of(refused(sandbox(), ApiError(403, "exceeded quota: q", ""), at(1))).on == "quota"
    with pytest.raises(SandboxError, match="violates PodSecurity"):
        verdicts.check_admitted(refused(sandbox(), ApiError(403, "violates PodSecurity", ""), at(1)))


def waiting(name, reason, message=""):
    return {"name": name, "state": {"waiting": {"reason": reason, "message": message}}}


def ended(name, restarts):
    return {
        "name": name,
        "restartCount": restarts,
        "lastState": {"terminated": {"exitCode": 1, "message": "last words"}},
    }


@pytest.mark.parametrize(
    ("status", "said"),
    [
        ({"initContainerStatuses": [ended("preflight", 0)]}, "preflight: last words"),
        ({"containerStatuses": [ended("harness", 2)]}, "last words"),
        ({"containerStatuses": [ended("effector", 0)]}, "last words"),
        ({"containerStatuses": [waiting("harness", "InvalidImageName", "bad ref")]}, "bad ref"),
        ({"containerStatuses": [waiting("harness", "CreateContainerConfigError", "has runAsNonRoot")]}, "USER 1000"),
        ({"containerStatuses": [ended("harness", 1)]}, None),
        ({"containerStatuses": [waiting("harness", "ImagePullBackOff")]}, None),
    ],
)
def test_a_pod_that_can_never_start_fails_at_once_with_its_cause(status, said):
    failure = verdicts.start_failure(judged(sandbox(), pod(status), FETCHED, at(1)))
    assert said in failure if said else failure is None


def test_a_fetch_is_answered_only_by_an_attempt_that_began_after_the_ask():
    def answer(report):
        asking = sandbox(annotations={"jr2.dev/asked-code": at(10).isoformat()})
        return verdicts.fetch_answer(judged(asking, pod(), {"code": repo(report)}, at(20)), "code", at(10))

    assert answer(cache("Fetch", 9)) is None
    assert answer(cache("Fetch", 9, error="offline")) is None
    assert answer(cache("Fetch", 10)) == Fetched(fetched=at(10))
    assert answer(cache("Fetch", 10, error="offline") | {"lastFetched": at(3)}) == Stale(stale="offline", as_of=at(3))


def test_a_repo_is_synced_if_every_node_is():
    good, bad = cache("Fetch", 0), cache("Fetch", 0, error="offline", node="n2")
    assert [synced(each).status for each in (repo(), repo(good), repo(good, bad))] == ["Unknown", "True", "False"]
    assert synced(repo(good, bad)).message == "n2: offline"


def test_a_pod_prefers_the_nodes_that_hold_its_repos_and_has_no_token():
    repos = {"code": repo(cache("Fetch", 0), cache("Probe", 0, present=False, node="n2")), "more": FETCHED["code"]}
    spec = pod_for(sandbox(), repos)["spec"]
    [preference] = spec["affinity"]["nodeAffinity"]["preferredDuringSchedulingIgnoredDuringExecution"]
    assert (preference["weight"], preference["preference"]["matchFields"][0]["values"]) == (2, ["n1"])
    assert (spec["automountServiceAccountToken"], spec["shareProcessNamespace"]) == (False, False)


def test_the_definitions_use_only_the_json_schema_that_kubernetes_takes():
    text = json.dumps(definitions())
    assert [word for word in ("$ref", "anyOf", '"null"', "additionalProperties") if word in text] == []
    assert '"podUID"' in text


@pytest.mark.parametrize(
    ("spec", "named"),
    [
        ({"securityContext": {"privileged": True}}, "container harness.securityContext.privileged"),
        ({"securityContext": {"capabilities": {"add": ["SYS_ADMIN"]}}}, "capabilities.add"),
        ({"securityContext": {"seccompProfile": {"type": "Unconfined"}}}, "seccompProfile.type"),
        ({"readinessProbe": {"httpGet": {"port": 1, "host": "elsewhere"}}}, "httpGet.host"),
        ({"initContainers": [{"name": "a", "securityContext": {"procMount": "Unmasked"}}]}, "procMount"),
        ({"sidecars": [{"name": "a", "ports": [{"containerPort": 1, "hostPort": 1}]}]}, "ports.hostPort"),
        ({"sidecars": [{"name": "a", "volumeMounts": [{"name": "repo-code"}]}]}, "repo-code without readOnly"),
        ({"sidecars": [{"name": "a", "volumeMounts": "repo-code"}]}, "container a.volumeMounts"),
        ({"volumes": [{"name": "v", "hostPath": {"path": "/absent"}}]}, "volume v.hostPath"),
        ({"volumes": [{"name": "v", "persistentVolumeClaim": {}}]}, "persistentVolumeClaim"),
        ({"volumes": [{"name": "v", "projected": {"sources": [{"serviceAccountToken": {}}]}}]}, "serviceAccountToken"),
        ({"priorityClassName": "system-node-critical"}, "system-node-critical"),
    ],
)
def test_a_sandbox_may_ask_for_nothing_that_reaches_past_its_pod(spec, named):
    [excess] = forbidden(SandboxResourceSpec.model_validate({"image": "image", **spec}))
    assert named in excess
