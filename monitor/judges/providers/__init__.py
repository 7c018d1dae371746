"""The services that a language model is called through. Each SDK is imported only when it is used."""

from monitor.config.judge import JudgeConfig
from monitor.judges.provider import Provider, Rejections


def open_provider(config: JudgeConfig, rejections: Rejections) -> Provider:
    if config.provider == "openai":
        from monitor.judges.providers.openai_chat import OpenAIChat

        return OpenAIChat(config, rejections)
    from monitor.judges.providers.claude import Claude

    return Claude(config, rejections)
