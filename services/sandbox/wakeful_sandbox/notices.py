"""What the model and the client are told when a hand's processes have ended."""

from wakeful.contracts.hands import Notice
from wakeful.ids import new_id
from wakeful_sandbox.answers import Rested
from wakeful_sandbox.furnishing import listed


def of_loss(cause: str) -> Notice:
    text = (
        f"The sandbox was lost: {cause}. A new one has the files as of the last checkpoint, which holds all that "
        "finished calls wrote. Lost with it: processes, shell state (folder, variables), any call in flight, "
        "and whatever was written after that checkpoint."
    )
    return Notice(new_id("notice"), text, is_loss=True)


def of_rest(reason: str, rested: Rested, box_is_kept: bool) -> Notice:
    commands = listed([f"`{command}`" for command in rested.ended], rested.ended_count)
    sentences = [
        f"The sandbox was stopped {reason}. Its files were kept; its shell state (folder, variables) was not.",
        f"These processes were ended: {commands}." if rested.ended else "No other process was running.",
    ]
    is_loss = bool(rested.unsaved) and not box_is_kept
    if is_loss:
        sentences.append(f"What follows is lost. {rested.unsaved}")
    return Notice(new_id("notice"), " ".join(sentences), is_loss)
