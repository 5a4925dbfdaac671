"""Makes the provider that the settings name. Only a cloud pays for importing its SDKs."""

from wakeful.errors import SetupError
from wakeful.settings import Settings
from wakeful_harness.providers.direct import Anthropic, Compatible
from wakeful_harness.providers.provider import Provider


def choose_provider(settings: Settings) -> Provider:
    name = settings.model_provider
    try:
        match name:
            case "anthropic":
                return Anthropic(settings)
            case "compatible":
                return Compatible(settings)
            case "bedrock":
                from wakeful_harness.providers.bedrock import Bedrock

                return Bedrock()
            case "vertex":
                from wakeful_harness.providers.vertex import Vertex

                return Vertex()
            case "foundry":
                from wakeful_harness.providers.foundry import Foundry

                return Foundry()
    except ModuleNotFoundError as missing:
        advice = f"install Wakeful with its extra, as in pip install '.[{name}]'"
        raise SetupError(f"The {name} provider needs the module {missing.name}: {advice}.") from None
