"""A mutating webhook on port 9443. It labels each object, and refuses one that is named bad."""

import base64
import http.server
import json
import os
import ssl


class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request = review.pop("request")
        patch = json.dumps([{"op": "add", "path": "/metadata/labels", "value": {"seen": "yes"}}])
        review["response"] = {
            "uid": request["uid"],
            "allowed": request["name"] != "bad",
            "status": {"message": "no bad cogs"},
            "patchType": "JSONPatch",
            "patch": base64.b64encode(patch.encode()).decode(),
        }
        body = json.dumps(review).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


folder = os.environ["SKEG_SERVICE_CERT_DIR"]
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain(f"{folder}/tls.crt", f"{folder}/tls.key")
server = http.server.HTTPServer(("127.0.0.1", 9443), Handler)
server.socket = context.wrap_socket(server.socket, server_side=True)
server.serve_forever()
