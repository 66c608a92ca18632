"""A proxy on port 18429 for the one on port 18001. It refuses the first request for some paths with a 429."""

import http.server
import urllib.error
import urllib.request

# Whether each refusal has a Retry-After.
busy = {"/version": True, "/api/v1/configmaps": False, "/apis/apps/v1/deployments": True}


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        path = self.path.partition("?")[0]
        if path in busy:
            print("refused", path, flush=True)
            self.send_response(429)
            if busy.pop(path):
                self.send_header("Retry-After", "1")
            self.end_headers()
            return
        try:
            answer = urllib.request.urlopen(f"http://127.0.0.1:18001{self.path}")
        except urllib.error.HTTPError as error:
            answer = error
        self.send_response(answer.status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(answer.read())


http.server.ThreadingHTTPServer(("127.0.0.1", 18429), Handler).serve_forever()
