"""The process and its socket: health, reflection, TLS and shutdown."""

import json
import socket
import subprocess
from contextlib import closing
from http.client import HTTPConnection

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2
from harness import POSSE, TIMEOUT, YunikornTest, leaf, partition


class Server(YunikornTest):
    def test_each_partition_is_shown_over_http(self):
        self.launch("--http", "127.0.0.1:0")
        out = self.directory / "stdout"
        address = self.until("the address", lambda: out.read_text().partition("dashboard on http://")[2].strip())

        def get(path):
            with closing(HTTPConnection(address)) as connection:
                connection.request("GET", path)
                return json.load(connection.getresponse())

        self.assertEqual(get("/v1/nodes")["status"], 503)
        self.register(json.dumps({"partitions": [partition(leaf("a")), partition(leaf("z"), name="gpu")]}))
        self.assertEqual(get("/v1/partitions"), ["default", "gpu"])
        self.assertIn("root.z", [queue["name"] for queue in get("/v1/queues?partition=gpu")["items"]])
        self.register()
        self.until("the partition to go", lambda: get("/v1/partitions") == ["default"])

    def test_health(self):
        self.launch()
        answer = health_pb2_grpc.HealthStub(self.channel).Check(health_pb2.HealthCheckRequest(), timeout=TIMEOUT)
        self.assertEqual(answer.status, answer.SERVING)

    def test_reflection_in_both_versions(self):
        self.launch()
        for version in ("v1", "v1alpha"):  # Their messages are the same.
            method = self.channel.stream_stream(f"/grpc.reflection.{version}.ServerReflection/ServerReflectionInfo",
                                                reflection_pb2.ServerReflectionRequest.SerializeToString,
                                                reflection_pb2.ServerReflectionResponse.FromString)
            answer, = method(iter([reflection_pb2.ServerReflectionRequest(list_services="")]), timeout=TIMEOUT)
            self.assertLessEqual({"si.v1.Scheduler", "posse.si.v1.Extension"},
                                 {each.name for each in answer.list_services_response.service})

    def test_sigterm_exits_0_with_streams_open(self):
        self.start()
        self.settle()
        self.process.terminate()
        self.assertEqual(self.process.wait(TIMEOUT), 0)


class Tls(YunikornTest):
    def certify(self, name, issuer=None):
        command = (f"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -subj /CN={name} "
                   f"-keyout {name}.key -out {name}.crt")
        if issuer:
            command += (f" -CA {issuer}.crt -CAkey {issuer}.key -addext basicConstraints=critical,CA:FALSE"
                        " -addext subjectAltName=IP:127.0.0.1")
        subprocess.run(command.split(), cwd=self.directory, check=True, capture_output=True)

    def setUp(self):
        super().setUp()
        for chain in (["ca"], ["server", "ca"], ["client", "ca"], ["other"], ["stranger", "other"]):
            self.certify(*chain)
        self.flags = [f"--tls-cert={self.directory}/server.crt", f"--tls-key={self.directory}/server.key",
                      f"--tls-client-ca={self.directory}/ca.crt"]

    def credentials(self, *files):
        return grpc.ssl_channel_credentials(*((self.directory / name).read_bytes() for name in ("ca.crt", *files)))

    def test_only_a_client_of_the_authority_is_served(self):
        self.launch(*self.flags)
        for credentials in (None, self.credentials(), self.credentials("stranger.key", "stranger.crt")):
            self.connect(credentials)
            self.refused("UNAVAILABLE", self.register)
        self.connect(self.credentials("client.key", "client.crt"))
        self.register()
        self.open("Node", "Application", "Allocation")
        self.settle()

    def test_an_address_beyond_loopback_needs_all_three_files(self):
        # The port is taken, so that a posse without this check still could not listen there.
        port = self.enterContext(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
        for flags in ([], self.flags[:2]):
            done = subprocess.run([POSSE, "yunikorn", "--listen", f"0.0.0.0:{port}", *flags], check=False,
                                  capture_output=True, text=True, timeout=TIMEOUT)
            self.assertEqual((done.returncode, done.stdout), (2, ""), done.stderr)
            self.assertIn("tls", done.stderr.lower())
