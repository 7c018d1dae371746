"""OpenAI's chat completions, translated to and from the Messages API so that one model server speaks both."""

FINISH_REASONS = {"end_turn": "stop", "max_tokens": "length", "refusal": "content_filter"}


def as_messages_request(chat):
    system = [{"text": message["content"]} for message in chat["messages"] if message["role"] == "system"]
    schema = chat.get("response_format", {}).get("json_schema", {}).get("schema")
    return {
        "model": chat["model"],
        "max_tokens": chat.get("max_tokens") or chat["max_completion_tokens"],
        "system": system or None,
        "messages": [message for message in chat["messages"] if message["role"] != "system"],
        "output_config": {"format": {"schema": schema}},
    }


def as_chat_completion(message):
    text = "".join(block.get("text", "") for block in message["content"])
    reason = FINISH_REASONS.get(message["stop_reason"], message["stop_reason"])
    usage = message["usage"]
    return {
        "id": "chatcmpl-test",
        "object": "chat.completion",
        "model": message["model"],
        "choices": [{"index": 0, "message": {"role": "assistant", "content": text or None}, "finish_reason": reason}],
        "usage": {"prompt_tokens": usage["input_tokens"], "completion_tokens": usage["output_tokens"]},
    }
