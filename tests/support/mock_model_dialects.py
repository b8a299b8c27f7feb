"""The format of a conversation, a streamed reply and an error in each vendor's API."""

import json
from uuid import uuid4

INPUT_TOKENS, OUTPUT_TOKENS = 1000, 200


def _extract_texts(content):
    if isinstance(content, str):
        return [content]
    return [part["text"] for part in content or [] if "text" in part]


class _Dialect:
    def build_shell_arguments(self, command):
        return {"command": command, "description": "Work"}


class AnthropicDialect(_Dialect):
    shell_tools = ("Bash",)

    def list_tools(self, body):
        return [tool.get("name") for tool in body.get("tools", [])]

    def iterate_messages(self, body):
        for message in body.get("messages", []):
            content = message["content"]
            for part in [{"text": content}] if isinstance(content, str) else content:
                if part.get("type") == "tool_result":
                    yield "tool", "\n".join(_extract_texts(part.get("content")))
                elif "text" in part:
                    yield message["role"], part["text"]

    def build_message(self, model, content, stop):
        return {
            "id": f"msg_{uuid4().hex}",
            "type": "message",
            "role": "assistant",
            "model": model,
            "content": content,
            "stop_reason": stop,
            "usage": {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS},
        }

    def build_response(self, model, text):
        return self.build_message(model, [{"type": "text", "text": text}], "end_turn")

    def build_stream(self, model, text, tool, arguments):
        if tool:
            block = {"type": "tool_use", "id": f"toolu_{uuid4().hex}", "name": tool, "input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(arguments)}
        else:
            block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": text}
        return [
            {"type": "message_start", "message": self.build_message(model, [], None)},
            {"type": "content_block_start", "index": 0, "content_block": block},
            {"type": "content_block_delta", "index": 0, "delta": delta},
            {"type": "content_block_stop", "index": 0},
            {
                "type": "message_delta",
                "delta": {"stop_reason": "tool_use" if tool else "end_turn"},
                "usage": {"output_tokens": OUTPUT_TOKENS},
            },
            {"type": "message_stop"},
        ]

    def build_error(self, status):
        kind, message = {
            401: ("authentication_error", "invalid x-api-key"),
            429: ("rate_limit_error", "This request would exceed your account's rate limit."),
            529: ("overloaded_error", "Overloaded"),
        }.get(status, ("api_error", "The request failed"))
        return {"type": "error", "error": {"type": kind, "message": message}}


class _OpenAI(_Dialect):
    def build_error(self, status):
        code, message = {
            401: ("invalid_api_key", "Incorrect API key provided."),
            429: ("rate_limit_exceeded", "Rate limit reached for requests."),
            529: ("overloaded", "Overloaded"),
        }.get(status, ("server_error", "The request failed"))
        return {"error": {"message": message, "type": code, "code": code}}


class ResponsesDialect(_OpenAI):
    """Codex gives its newer models one tool, `exec`, whose JavaScript calls the others."""

    shell_tools = ("exec_command", "exec")

    def list_tools(self, body):
        if "format" in body.get("text", {}):
            # A request for a title, which lists the tools but must answer in JSON.
            return []
        containers = (body, *body.get("input", []))
        groups = [group for container in containers for group in container.get("tools", [])]
        return [tool.get("name") for group in groups for tool in group.get("tools", [group])]

    def build_shell_arguments(self, command):
        return {"cmd": command, "login": False, "yield_time_ms": 30_000}

    def iterate_messages(self, body):
        for item in body.get("input", []):
            if item.get("type", "").endswith("call_output"):
                yield "tool", "\n".join(_extract_texts(item["output"]))
            elif "role" in item:
                yield from ((item["role"], text) for text in _extract_texts(item.get("content")))

    def build_stream(self, model, text, tool, arguments):
        call = {"call_id": f"call_{uuid4().hex}", "name": tool}
        if tool == "exec":
            code = f"text((await tools.exec_command({json.dumps(arguments)})).output)"
            code = f'// @exec: {{"yield_time_ms": 60000}}\n{arguments.get("code", code)}'
            item = call | {"type": "custom_tool_call", "input": code}
        elif tool:
            item = call | {"type": "function_call", "arguments": json.dumps(arguments)}
        else:
            content = [{"type": "output_text", "text": text}]
            item = {"type": "message", "role": "assistant", "content": content}
        response = {"id": f"resp_{uuid4().hex}"}
        usage = {
            "input_tokens": INPUT_TOKENS,
            "output_tokens": OUTPUT_TOKENS,
            "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
        }
        return [
            {"type": "response.created", "response": response},
            {"type": "response.output_item.done", "item": item | {"id": f"item_{uuid4().hex}"}},
            {"type": "response.completed", "response": response | {"usage": usage}},
        ]


class ChatDialect(_OpenAI):
    shell_tools = ("Bash", "bash")

    def list_tools(self, body):
        return [tool["function"]["name"] for tool in body.get("tools", [])]

    def iterate_messages(self, body):
        for message in body.get("messages", []):
            yield from ((message["role"], text) for text in _extract_texts(message.get("content")))

    def build_stream(self, model, text, tool, arguments):
        delta = {"role": "assistant", "content": text}
        if tool:
            function = {"name": tool, "arguments": json.dumps(arguments)}
            call = {"index": 0, "id": f"call_{uuid4().hex}", "type": "function"}
            delta = {"role": "assistant", "tool_calls": [call | {"function": function}]}
        chunk = {"id": f"chat_{uuid4().hex}", "object": "chat.completion.chunk", "model": model}
        last = {"index": 0, "delta": {}, "finish_reason": "tool_calls" if tool else "stop"}
        usage = {"prompt_tokens": INPUT_TOKENS, "completion_tokens": OUTPUT_TOKENS}
        return [
            chunk | {"choices": [{"index": 0, "delta": delta}]},
            chunk | {"choices": [last], "usage": usage},
            "[DONE]",
        ]


class GeminiDialect(_Dialect):
    shell_tools = ("run_shell_command",)

    def list_tools(self, body):
        groups = body.get("tools", [])
        return [tool["name"] for group in groups for tool in group.get("functionDeclarations", [])]

    def iterate_messages(self, body):
        for message in body.get("contents", []):
            for part in message.get("parts", []):
                if "functionResponse" in part:
                    yield "tool", "\n".join(map(str, part["functionResponse"]["response"].values()))
                elif "text" in part:
                    yield message.get("role", "user"), part["text"]

    def build_message(self, part):
        return {
            "candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}],
            "usageMetadata": {
                "promptTokenCount": INPUT_TOKENS,
                "candidatesTokenCount": OUTPUT_TOKENS,
                "totalTokenCount": INPUT_TOKENS + OUTPUT_TOKENS,
            },
        }

    def build_response(self, model, text):
        return self.build_message({"text": text})

    def build_stream(self, model, text, tool, arguments):
        call = {"functionCall": {"name": tool, "args": arguments}}
        return [self.build_message(call if tool else {"text": text})]

    def build_error(self, status):
        name, message = {
            401: ("UNAUTHENTICATED", "Request had invalid authentication credentials."),
            429: ("RESOURCE_EXHAUSTED", "Resource has been exhausted (e.g. check quota)."),
            529: ("UNAVAILABLE", "The model is overloaded. Please try again later."),
        }.get(status, ("INTERNAL", "The request failed"))
        return {"error": {"code": status, "message": message, "status": name}}


def get_dialect(path):
    """Return the dialect of the API that the URL `path` belongs to, or None."""
    endings = {
        "/messages": AnthropicDialect,
        "/responses": ResponsesDialect,
        "/chat/completions": ChatDialect,
        ":streamGenerateContent": GeminiDialect,
        ":generateContent": GeminiDialect,
    }
    return next((dialect() for end, dialect in endings.items() if path.endswith(end)), None)
