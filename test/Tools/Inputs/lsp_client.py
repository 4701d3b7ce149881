"""Opens files in downhaul-lsp-server as an editor does, and prints what it answers."""

import json
import subprocess
import sys
from pathlib import Path

server = subprocess.Popen(
    ["downhaul-lsp-server", "--log=error"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
)


def send(method, params, **fields):
    body = json.dumps({"jsonrpc": "2.0", "method": method, "params": params, **fields}).encode()
    server.stdin.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
    server.stdin.flush()


def receive():
    length = int(server.stdout.readline().partition(b":")[2])
    server.stdout.readline()
    return json.loads(server.stdout.read(length))


def ask(method, params):
    send(method, params, id=0)
    return receive()["result"]


def open_document(path):
    uri, text = Path(path).as_uri(), Path(path).read_text()
    document = {"uri": uri, "languageId": "mlir", "version": 1, "text": text}
    send("textDocument/didOpen", {"textDocument": document})
    diagnostics = receive()["params"]["diagnostics"]
    print(f"{Path(path).name}: {len(diagnostics)} diagnostics")
    for each in diagnostics:
        print(f"line {each['range']['start']['line'] + 1}: {each['message']}")
    return {"uri": uri}


ask("initialize", {"processId": 1, "capabilities": {}})
whole, unfinished, *_ = map(open_document, sys.argv[1:])


def at(document, line, character):
    return {"textDocument": document, "position": {"line": line - 1, "character": character - 1}}


print("hover:", ask("textDocument/hover", at(whole, 2, 12))["contents"]["value"])
(definition,) = ask("textDocument/definition", at(whole, 3, 11))
print("defined at line", definition["range"]["start"]["line"] + 1)
completions = ask("textDocument/completion", at(unfinished, 2, 11))["items"]
print("completions:", *(each["label"] for each in completions))
ask("shutdown", None)
send("exit", None)
sys.exit(server.wait())
