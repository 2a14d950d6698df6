"""A scripted model on loopback, which speaks the four streaming APIs that the agents use."""

import itertools
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

ERROR = "error"  # in a script, in place of a reply and of all later ones


class Call(NamedTuple):
    tool: str
    input: object  # a string for a free-form tool


class Request(NamedTuple):
    """What an agent sent: the user's messages, and all of it as text."""

    prompts: list
    text: str
    body: dict


def _texts(content):
    parts = [{"text": content}] if isinstance(content, str) else content or []
    return "\n".join(part.get("text") or part.get("encrypted_content") or "" for part in parts)


def _prompts(body):
    messages = body.get("messages") or body.get("contents") or body.get("input") or []
    asked = [each for each in messages if each.get("role") == "user" or each.get("type") == "agent_message"]
    return [_texts(each.get("content", each.get("parts"))) for each in asked]


def _anthropic(calls, text):
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": f"msg_{next(_ids)}", "type": "message", "role": "assistant", "model": "mock", "content": []}
    yield {"type": "message_start", "message": {**message, "usage": usage}}
    blocks = [
        (
            {"type": "tool_use", "id": f"toolu_{next(_ids)}", "name": call.tool, "input": {}},
            {"type": "input_json_delta", "partial_json": json.dumps(call.input)},
        )
        for call in calls
    ] or [({"type": "text", "text": ""}, {"type": "text_delta", "text": text})]
    for index, (block, delta) in enumerate(blocks):
        yield {"type": "content_block_start", "index": index, "content_block": block}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    yield {"type": "message_delta", "delta": {"stop_reason": "tool_use" if calls else "end_turn"}, "usage": usage}
    yield {"type": "message_stop"}


def _gemini(calls, text):
    parts = [{"functionCall": {"name": call.tool, "args": call.input}} for call in calls] or [{"text": text}]
    yield {"candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": "STOP"}]}


def _response_item(call):
    namespace, _, name = call.tool.rpartition(".")
    item = {"call_id": f"call_{next(_ids)}", "name": name, **({"namespace": namespace} if namespace else {})}
    if isinstance(call.input, str):
        return {"type": "custom_tool_call", **item, "input": call.input}
    return {"type": "function_call", **item, "arguments": json.dumps(call.input)}


def _responses(calls, text):
    id = f"resp_{next(_ids)}"
    yield {"type": "response.created", "response": {"id": id}}
    items = [*map(_response_item, calls)] or [
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}
    ]
    for item in items:
        yield {"type": "response.output_item.done", "item": item}
    usage = {"input_tokens": 1, "output_tokens": 1, "total_tokens": 2}
    yield {"type": "response.completed", "response": {"id": id, "usage": usage}}


def _chat(calls, text):
    chunk = {"id": f"chat_{next(_ids)}", "object": "chat.completion.chunk", "created": 0, "model": "mock"}
    tool_calls = [
        {
            "index": index,
            "id": f"call_{next(_ids)}",
            "type": "function",
            "function": {"name": call.tool, "arguments": json.dumps(call.input)},
        }
        for index, call in enumerate(calls)
    ]
    delta = {"role": "assistant", **({"tool_calls": tool_calls} if calls else {"content": text})}
    yield {**chunk, "choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
    yield {
        **chunk,
        "choices": [{"index": 0, "delta": {}, "finish_reason": "tool_calls" if calls else "stop"}],
        "usage": {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2},
    }


_ids = itertools.count(1)
_APIS = {"/messages": _anthropic, ":streamGenerateContent": _gemini, "/responses": _responses, "/completions": _chat}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        api = next((api for end, api in _APIS.items() if self.path.partition("?")[0].endswith(end)), None)
        if api is None:
            self.send_error(404)
            return
        calls, text = self.server.reply(json.loads(body))
        if calls is ERROR:
            self.send_error(400)
            return
        events = api(calls, text)
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event in events:
            name = f"event: {event['type']}\n" if "type" in event else ""
            self.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode())
        if api is _chat:
            self.wfile.write(b"data: [DONE]\n\n")

    def log_message(self, *_):
        pass


class Model(ThreadingHTTPServer):
    """`scripts` maps a prompt to the replies that it gets in turn, each a list of calls. Then it says it is done."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.scripts = {}
        self.requests = []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def reply(self, body):
        if not body.get("tools"):  # a title, a summary
            return [], "A title"
        prompts = _prompts(body)
        self.requests.append(Request(prompts, json.dumps(body), body))
        for message in reversed(prompts):
            # An agent may join two prompts into one message, and the later one counts.
            if asked := [prompt for prompt in self.scripts if prompt in message]:
                prompt = max(asked, key=message.rfind)
                script = self.scripts[prompt]
                if script[:1] == [ERROR]:
                    return ERROR, ""
                return script.pop(0) if script else [], f"Finished {prompt.upper()}"
        return [], "Nothing to do"
