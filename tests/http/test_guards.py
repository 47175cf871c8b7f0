"""The token, other origins, and clients that send or take too much or too little."""

import socket
import time

from harness import HOST, TIMEOUT, ServeTest, gang, node


class Guards(ServeTest):
    def connect(self, server, text):
        client = self.enterContext(socket.socket())
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        client.settimeout(TIMEOUT)
        client.connect((HOST, server.port))
        client.sendall(text.encode())
        return client

    def test_every_route_but_the_health_checks_needs_the_token(self):
        server = self.start(token="s3cret")
        paths = server.get("/openapi.json")["paths"]
        routes = [(method.upper(), path.replace("{name}", "x")) for path in paths for method in paths[path]]
        for method, path in [*routes, ("GET", "/"), ("GET", "/openapi.json"), ("GET", "/dashboard/map"), ("GET", "/x")]:
            for offered in ("", "Bearer s3cre", "Bearer s3crets", "Basic s3cret"):
                status = server.call(method, path, Authorization=offered).status
                self.assertEqual(status, 200 if path in ("/healthz", "/readyz") else 401, (method, path, offered))
        self.assertEqual(server.call("GET", "/v1/gangs", Authorization="bearer s3cret", Host="posse.example").status, 200)

    def test_another_address_needs_a_token(self):
        # The port is taken, so that a posse without this check still could not listen there.
        port = self.enterContext(socket.create_server((HOST, 0))).getsockname()[1]
        self.assertIn("POSSE_TOKEN", self.posse("serve", "--listen", f"0.0.0.0:{port}", status=2).stderr)
        self.assertIn("POSSE_TOKEN", self.posse("serve", "--listen", f"{HOST}:0", status=2, POSSE_TOKEN=" ").stderr)

    def test_a_page_of_another_origin_changes_nothing(self):
        server = self.start()
        body = {"nodes": [node() | {"name": "n"}]}
        for headers in [{"Origin": "http://other.example"}, {"Origin": "null"}, {"Origin": f"http://{HOST}:1"},
                        {"Sec_Fetch_Site": "same-site"}, {"Host": "other.example", "Origin": "http://other.example"}]:
            self.assert_problem(server.call("POST", "/v1/batch", body, **headers), 403)
        self.assert_problem(server.call("GET", "/v1/nodes", Host="other.example"), 403)
        self.assertEqual(server.all("nodes"), [])
        self.assertEqual(server.call("POST", "/v1/batch", body, Origin=server.url).status, 200)

    def test_slow_and_greedy_clients_are_dropped_while_others_are_served(self):
        server = self.start()
        head = "PUT /v1/nodes/n HTTP/1.1\r\nHost: localhost\r\n"
        self.assertIn(b" 413 ", self.connect(server, f"{head}Content-Length: {17 << 20}\r\n\r\n").recv(99))
        deaf = self.connect(server, "GET /v1/events HTTP/1.1\r\nHost: localhost\r\n\r\n")
        self.assertIn(b" 200 ", deaf.recv(20))
        server.batch(gangs=[gang(name="x" * 500, count=20_000)])
        no_head, no_body = self.connect(server, head), self.connect(server, f"{head}Content-Length: 9\r\n\r\n{{")
        for _ in range(40):
            self.connect(server, f"{head}Transfer-Encoding: chunked\r\n\r\n")
        server.put("nodes", "n", node(0))
        self.assertEqual(no_head.recv(99), b"")
        self.assertIn(b" 408 ", no_body.recv(99))
        time.sleep(3)
        taken = sum(map(len, iter(lambda: deaf.recv(1 << 20), b"")))
        self.assertLess(taken, 20_000 * 500, "the stream was not cut short")

    def test_a_connection_past_the_limit_waits_for_a_place(self):
        server = self.start()
        held = [self.connect(server, "GET") for _ in range(512)]
        late = self.connect(server, "GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n")
        late.settimeout(0.3)
        self.assertRaises(TimeoutError, late.recv, 99)
        held[0].close()
        late.settimeout(TIMEOUT)
        self.assertIn(b" 200 ", late.recv(99))
