"""Where other tools' pods may run: from their specs, through the core's plan, to a node for each."""

from collections import Counter
from dataclasses import replace
from itertools import count, product
from random import Random

import pytest

from fairgpu.core.model import Job
from fairgpu.executors.base import AttemptId, Launch
from fairgpu.executors.kubernetes.nodes import Nodes
from fairgpu.executors.kubernetes.settings import GPU, Settings
from fairgpu.executors.kubernetes.workloads import storage
from fairgpu.executors.kubernetes.workloads.assignment import assign
from fairgpu.executors.kubernetes.workloads.layout import Layout
from fairgpu.executors.kubernetes.workloads.needs import read_needs
from fairgpu.executors.kubernetes.workloads.shapes import shape
from fairgpu.spec import Held, Payload, Resources
from fairgpu.units import HOUR
from tests.support.cluster import IMAGE, NAMESPACE
from tests.support.core import Cluster
from tests.support.waiting import eventually

HOST, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
NUMBERS = count()


def node(name, gpus=8, cpus=64, labels=None, room=None, **spec):
    room = {"cpu": str(cpus), "memory": "512Gi", "pods": "110", GPU: str(gpus)} | (room or {})
    status = {"capacity": room, "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]}
    return {"metadata": {"name": name, "labels": {HOST: name} | (labels or {})}, "spec": spec, "status": status}


def container(asks, **more):
    return {"name": f"c{next(NUMBERS)}", "resources": {"requests": asks, "limits": asks}, **more}


def pod(gpus=1, cpus=0, asks=None, labels=None, port=None, **spec):
    name, asks = f"p{next(NUMBERS):06}", {GPU: str(gpus), "cpu": str(cpus)} | (asks or {})
    main = container(asks, ports=[{"containerPort": port, "hostPort": port}] if port else [])
    metadata = {"name": name, "uid": name, "namespace": "lab", "labels": labels or {}}
    return {"metadata": metadata, "spec": {"schedulerName": "fairgpu", "containers": [main], **spec}}


def pods(number, *args, **kwargs):
    return [pod(*args, **kwargs) for _ in range(number)]


def among(*terms):
    return {"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": list(terms)}}}}


def term(key, operator, *values, kind="matchExpressions"):
    return {kind: [{"key": key, "operator": operator, "values": list(values)}]}


def towards(kind, app, key=HOST):
    return {"affinity": {kind: {REQUIRED: [{"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": key}]}}}


def mounting(claim):
    return {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]}


class Lab:
    """A layout beside a real core."""

    def __init__(self, *nodes):
        self.layout, self.core, known = Layout(), Cluster(0), Nodes(Settings(govern={"lab": ("a",)}))
        for each in nodes:
            known.update(each)
            self.layout.see_node(each, seen := known.seen(each["metadata"]["name"]))
            if seen and not seen.cordon:
                room = Resources(len(seen.gpus), round(seen.cpus * 1000), seen.memory)
                self.core.set_node(seen.name, capacity=room, pool=seen.pool)
                self.core.scheduler.set_exclusive(self.core.scheduler.nodes[seen.name], bool(seen.exclusive))

    def shape(self, members, previous=None):
        return shape(self.layout, list(map(read_needs, members)), previous)

    def occupy(self, name, holder):
        """The pod runs there as another budget's spare work."""
        holder["spec"]["nodeName"] = name
        self.layout.see_pod(holder, False)
        if name in self.core.scheduler.nodes:
            gpus, millicpus, *_ = read_needs(holder).resources
            pool = self.core.scheduler.nodes[name].pool
            self.core.submit("b", gpus, 0, pool=pool, cpus=millicpus // 1000, within=frozenset([name]))

    def store(self, kind, name, **fields):
        metadata = {"name": name, "uid": name, **fields.pop("metadata", {})}
        metadata |= {"namespace": "lab"} if kind == storage.CLAIMS else {}
        self.layout.see_storage(kind, {"metadata": metadata, **fields}, False)

    def volume(self, name, mode="ReadWriteMany", labels=None, **source):
        spec = {"accessModes": [mode], "csi": {"driver": "disks"}, **source}
        self.store(storage.VOLUMES, name, spec=spec, metadata={"labels": labels or {}})
        self.store(storage.CLAIMS, name, spec={"volumeName": name, "accessModes": [mode]}, status={"phase": "Bound"})

    def start(self, members):
        """The members' nodes, or the sentence that bars them, or None if the core has them wait."""
        found, c = self.shape(members), self.core
        if found.barred:
            return found.barred
        pools = tuple(found.request.pool.split(","))
        asked = replace(found.request, budget="a", user="a", min_runtime=HOUR, grace=0, pool=pools[0])
        asked = replace(asked, pools=pools if len(pools) > 1 else ())
        if not asked.pools:
            c.scheduler.check(asked)
        job = c.jobs[len(c.jobs) + 1] = c.scheduler.accept(Job(len(c.jobs) + 1, asked, 0, 0, reported=True))
        c.settle()
        if not job.attempt:
            return None
        launch = Launch(AttemptId(job.id, 1), job.request, Payload(), job.attempt.slots, grace=0)
        self.assignment = assign(self.layout, list(map(read_needs, members)), launch)
        assert not isinstance(self.assignment, str), self.assignment
        c.scheduler.allocate(job.attempt, self.assignment.held)
        self.attempt = job.attempt
        return [self.assignment.nodes[member["metadata"]["uid"]] for member in members]

    def stopped(self):
        return [job.id for job in self.core.jobs.values() if job.attempt and not job.attempt.staying]


def three():
    """Without constraints, a pod goes on `a`."""
    return Lab(
        node("a", 4, 8, {ZONE: "x", "memory": "16"}),
        node("b", 8, 64, {ZONE: "y", "memory": "80", "fast": ""}, {"rdma/hca": "2", "hugepages-2Mi": "1Gi"}),
        node("c", 8, 64, {ZONE: "y"}, taints=[{"key": "team", "value": "ai", "effect": "NoSchedule"}]),
    )


@pytest.mark.parametrize(
    ("asked", "expected"),
    [
        ({}, "a"),
        ({"nodeSelector": {"fast": ""}}, "b"),
        (among(term(ZONE, "In", "y", "z")), "b"),
        (among(term("memory", "NotIn", "16")), "b"),
        (among(term("fast", "Exists")), "b"),
        (among(term("fast", "DoesNotExist")), "a"),
        (among(term("memory", "Gt", "16")), "b"),
        (among({}, term("memory", "Lt", "16"), term("metadata.name", "In", "b", kind="matchFields")), "b"),
        ({"nodeSelector": {HOST: "c"}, "tolerations": [{"key": "team", "value": "ai"}]}, "c"),
        ({"nodeSelector": {HOST: "c"}, "tolerations": [{"operator": "Exists"}]}, "c"),
        ({"initContainers": [container({GPU: "5"})]}, "b"),
        ({"cpus": 5, "initContainers": [container({"cpu": "5"})]}, "a"),
        ({"cpus": 5, "initContainers": [container({"cpu": "5"}, restartPolicy="Always")]}, "b"),
        ({"cpus": 8, "overhead": {"cpu": "1m"}}, "b"),
        ({"resources": {"requests": {"cpu": "9"}}}, "b"),
        ({"asks": {"rdma/hca": "2", "hugepages-2Mi": "1Gi"}}, "b"),
    ],
)
def test_a_pod_goes_where_it_may_run(asked, expected):
    assert three().start([pod(**asked)]) == [expected]


@pytest.mark.parametrize(
    ("asked", "cause"),
    [
        ({"nodeSelector": {"fast": ""}, **among(term(ZONE, "In", "x"))}, "3 nodes by its node selector"),
        ({"nodeSelector": {HOST: "c"}, "tolerations": [{"key": "team", "value": "hr"}]}, "taint team:NoSchedule"),
        ({"gpus": 9}, "2 nodes by a lack of GPUs"),
        ({"asks": {"rdma/hca": "3"}}, "a lack of rdma/hca"),
        ({"asks": {"ephemeral-storage": "1Gi"}}, "a lack of ephemeral-storage"),
        ({"asks": {"nvidia.com/mig-1g.10gb": "1"}}, "only whole GPUs"),
        ({"os": {"name": "windows"}}, "operating system"),
        ({"securityContext": {"supplementalGroupsPolicy": "Strict"}}, "supplementalGroupsPolicy"),
        ({"resourceClaims": [{"name": "gpu"}]}, "resourceClaims"),
        ({"volumes": [{"name": "disk", "iscsi": {}}]}, "iscsi"),
        (mounting("data"), "claim data does not exist"),
        (towards("podAffinity", "cache"), "its pod affinity"),
    ],
)
def test_a_pod_that_may_run_nowhere_is_told_why(asked, cause):
    assert cause in three().start([pod(**asked)])


def test_cordoned_and_full_nodes_take_no_member():
    lab = Lab(node("a", room={"pods": "2"}), node("cpu", 0, unschedulable=True))
    assert "do not fit together" in lab.start(pods(3))
    assert lab.start([pod(), pod(0, 1)]) == ["a", "a"]
    assert "limit on a node's pods" in lab.start([pod()])


def test_volumes_decide_the_node():
    lab = three()
    lab.volume("local", nodeAffinity={"required": {"nodeSelectorTerms": [term(HOST, "In", "b")]}})
    lab.volume("zonal", labels={"failure-domain.beta.kubernetes.io/zone": "y__z"})
    lab.volume("once", "ReadWriteOnce")
    lab.volume("alone", "ReadWriteOncePod")
    assert lab.start([pod(**mounting("local")), pod(**mounting("zonal"))]) == ["b", "b"]
    assert "do not fit in one node" in lab.start(pods(3, 3, **mounting("once")))
    assert lab.start([pod(nodeSelector={HOST: "b"}, **mounting("once"))]) == ["b"]
    assert lab.start([pod(**mounting("once"))]) == ["b"]
    assert "ReadWriteOncePod" in lab.start(pods(2, **mounting("alone")))
    lab.store(storage.CSI_NODES, "a", spec={"drivers": [{"name": "disks", "allocatable": {"count": 0}}]})
    assert lab.start([pod(**mounting("alone"))]) == ["b"]
    assert "use of the claim alone" in lab.start([pod(**mounting("alone"))])


def test_a_claim_that_waits_for_its_consumer_is_given_the_node():
    lab, member = three(), pod(volumes=[{"name": "tmp", "ephemeral": {}}])
    claim, spec = f"{member['metadata']['name']}-tmp", {"storageClassName": "late", "accessModes": ["ReadWriteOnce"]}
    lab.store(storage.CLAIMS, claim, spec=spec)
    assert "was not made for its ephemeral volume" in lab.start([member])
    lab.store(storage.CLAIMS, claim, spec=spec, metadata={"ownerReferences": [member["metadata"]]})
    assert "is not bound" in lab.start([member])
    late = {"volumeBindingMode": "WaitForFirstConsumer"}
    lab.store(storage.CLASSES, "late", provisioner="kubernetes.io/no-provisioner", **late)
    assert "set volumeName" in lab.start([member])
    topologies = [{"matchLabelExpressions": [{"key": ZONE, "values": ["y"]}]}]
    lab.store(storage.CLASSES, "late", provisioner="disks", allowedTopologies=topologies, **late)
    assert (lab.start([member]), lab.assignment.claims) == (["b"], [("lab", claim, "b")])


def test_pods_keep_their_distance_and_their_company():
    lab = Lab(*(node(name, labels={ZONE: zone}) for name, zone in zip("abc", "xyy", strict=True)))
    apart = {"labels": {"app": "one"}, **towards("podAntiAffinity", "one")}
    assert "anti-affinity" in lab.start(pods(4, **apart))
    assert lab.start(pods(2, **apart)) == ["a", "b"]
    assert lab.start([pod(labels={"app": "one"})]) == ["c"]
    assert lab.shape([pod(labels={"app": "other"})]).request.within is None
    assert lab.start(pods(2, 5, labels={"app": "two"}, **towards("podAffinity", "two", ZONE))) == ["b", "c"]
    assert lab.start([pod(**towards("podAntiAffinity", "two", ZONE))]) == ["a"]
    assert lab.start([pod(**towards("podAffinity", "two"))]) in (["b"], ["c"])
    assert f"not by {ZONE}" in lab.start(pods(2, labels={"app": "3"}, **towards("podAntiAffinity", "3", ZONE)))


def test_single_pods_spread_as_they_must():
    lab = Lab(*(node(name, labels={ZONE: zone}) for name, zone in zip("abc", "xxy", strict=True)))
    rule = {"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule"}
    rule["labelSelector"] = {"matchLabels": {"app": "web"}}
    spread = {"labels": {"app": "web"}, "topologySpreadConstraints": [rule]}
    assert [lab.start([pod(**spread)])[0] == "c" for _ in range(4)].count(True) == 2
    assert "ScheduleAnyway" in lab.start(pods(2, **spread))


def test_a_port_is_no_obstacle_if_its_holder_has_to_make_way_anyway():
    lab = Lab(node("a"))
    lab.occupy("a", pod(4, port=29500))
    assert "host port 29500" in lab.start([pod(4, port=29500)])
    assert (lab.start([pod(5, port=29500)]), lab.stopped()) == (None, [1])


def test_a_shape_is_exact_and_does_not_follow_the_free_room():
    lab = Lab(node("a"), node("b"), node("c"))
    sizes = {n: (asked.nodes, asked.each.gpus) for n in (6, 9, 11, 16) for asked in [lab.shape(pods(n)).request]}
    assert sizes == {6: (1, 6), 9: (3, 3), 11: (2, 6), 16: (2, 8)}
    barred, thirds = lab.shape(pods(3, nodeSelector={ZONE: "none"})).request, lab.shape(pods(9)).request
    assert lab.shape(pods(3), barred).request.nodes == 1
    assert lab.shape(pods(8), thirds).request.nodes == 3
    before = lab.shape(pods(2, 4))
    for name in "abc":
        lab.occupy(name, pod(4))
    assert lab.shape(pods(2, 4)) is before
    assert (len(set(lab.start(pods(2, 4)))), lab.stopped()) == (2, [])


def test_members_without_gpus_go_where_they_fit_and_leave_the_job_preemptible():
    lab = Lab(node("a", cpus=8), node("b", cpus=8), node("cpu", 0, 16))
    assert lab.start([pod(0, 12), pod(8, 8)]) == ["cpu", "a"]
    assert (lab.assignment.held, lab.attempt.exempt) == ({"a": Held(tuple(range(8)), 8000)}, False)
    assert lab.start([pod(0, 4)]) == ["cpu"]
    assert lab.start([pod(0, 2)]) == ["b"]
    assert lab.start([pod(0, 2), pod(1, 1)]) == ["b", "b"]


def test_nobody_is_preempted_for_a_group_whose_head_has_no_room():
    lab = Lab(node("a"), node("cpu", 0, 4))
    lab.occupy("a", pod(8))
    lab.occupy("cpu", pod(0, 4))
    assert "1 node by a lack of CPUs" in lab.start([pod(0, 1, nodeSelector={HOST: "cpu"}), pod(8)])
    assert "do not fit together" in lab.start([pod(0, 16), pod(8, 56)])
    assert lab.stopped() == []


def test_a_group_takes_any_one_pool_that_suits_it():
    lab = Lab(*(node(name, labels={"nvidia.com/gpu.product": name}) for name in ("h100", "l4")))
    assert "one pool" in lab.start(pods(2, 8))
    assert sorted(lab.start(pods(2, 4)) + lab.start(pods(2, 4))) == ["h100", "h100", "l4", "l4"]


def test_binds_under_way_hold_their_room_until_they_are_given_up():
    lab = Lab(node("a"))
    first, second = [read_needs(pod(8))], [read_needs(pod(8))]
    launch = Launch(AttemptId(1, 1), lab.shape([pod(8)]).request, Payload(), {"a": tuple(range(8))}, grace=0)
    assert assign(lab.layout, first, launch) == assign(lab.layout, first, launch)
    assert "a lack of GPUs" in assign(lab.layout, second, launch)
    lab.layout.release([first[0].uid])
    assert assign(lab.layout, second, launch).nodes == {second[0].uid: "a"}


def is_valid(nodes, placed):
    """An independent check of pods on nodes, for the few rules that the random cases use."""
    for each in nodes:
        here = [member["spec"] for member, name in placed if name == each["metadata"]["name"]]
        asked = Counter()
        for spec in here:
            asked.update({name: int(n) for name, n in spec["containers"][0]["resources"]["requests"].items()})
        if (
            any(amount > int(each["status"]["allocatable"][name]) for name, amount in asked.items())
            or sum(bool(spec["containers"][0]["ports"]) for spec in here) > 1
            or any(not spec["nodeSelector"].items() <= each["metadata"]["labels"].items() for spec in here)
        ):
            return False
    return True


def test_random_groups_start_at_once_if_they_fit_and_are_never_misplaced():
    outcomes = Counter()
    for seed in range(400):
        random = Random(seed)
        sizes = [random.choice([4, 8]), *random.choices([0, 2, 4, 8], k=2)]
        nodes = [
            node(name, gpus, random.choice([8, 32]), {ZONE: random.choice("xy")}, {"rdma": random.choice("1288")})
            for name, gpus in zip("abc", sizes, strict=True)
        ]
        lab, others, members = Lab(*nodes), [], []
        for name, gpus in zip("abc", sizes, strict=True):
            if gpus and random.random() < 0.5:
                lab.occupy(name, other := pod(random.randint(1, gpus), random.randint(0, 4), nodeSelector={}))
                others.append((other, name))
        for number, gpus in (random.randint(1, 3), [1, 2, 4]), (random.randint(0, 2), [0, 0, 1, 3]):
            rules = {"nodeSelector": random.choice([{}, {}, {}, {ZONE: "x"}]), "port": random.choice([0, 0, 0, 80])}
            members += pods(number, random.choice(gpus), random.randint(0, 6), {"rdma": random.choice("001")}, **rules)
        ways = [list(zip(members, names, strict=True)) for names in product("abc", repeat=len(members))]
        started = lab.start(members)
        if isinstance(started, list):
            assert is_valid(nodes, others + list(zip(members, started, strict=True))), seed
            assert lab.attempt.size == sum(read_needs(member).resources.gpus for member in members), seed
            assert not lab.attempt.exempt and not lab.stopped(), seed
        else:
            assert not any(is_valid(nodes, others + way) for way in ways), (seed, started)
            assert started or any(is_valid(nodes, way) for way in ways), seed
        outcomes[type(started)] += 1
    assert len(outcomes) == 3 and min(outcomes.values()) > 20


def test_real_kubelets_admit_a_group_that_fills_them(kubernetes):
    lab, path = Lab(*kubernetes.call("GET", "nodes")["items"]), f"namespaces/{NAMESPACE}/pods"
    members = [
        *pods(2, 3, port=29555),
        pod(1, initContainers=[container({GPU: "5"})]),
        pod(2, initContainers=[container({GPU: "3"}, restartPolicy="Always")]),
        pod(0, os={"name": "linux"}, **among(term("metadata.name", "NotIn", "node-1", kind="matchFields"))),
    ]
    for member in members:
        spec, member["metadata"] = member["spec"], {"name": member["metadata"]["name"]}
        for each in *spec["containers"], *spec.get("initContainers", ()):
            each.update(image=IMAGE, imagePullPolicy="Never", command=["true"])
        spec.update(terminationGracePeriodSeconds=1)
    members = [kubernetes.call("POST", path, member) for member in members]
    for member, name in zip(members, lab.start(members), strict=True):
        binding = {"metadata": {"name": member["metadata"]["name"]}, "target": {"kind": "Node", "name": name}}
        kubernetes.call("POST", f"{path}/{member['metadata']['name']}/binding", binding)
    assert lab.attempt.size == 16
    eventually(lambda: all("startTime" in each["status"] for each in kubernetes.pods()), timeout=60)
    assert [each["status"].get("reason") for each in kubernetes.pods()] == [None] * 5
