"""The transactional ids of commands, and ending the transactions that their owners have left."""

import logging
import secrets
import time
from contextlib import suppress

from processor.settings import Settings
from producers.errors import TransportError
from producers.transport import Admin, TransactionWriter

log = logging.getLogger(__name__)

_EDIT_GRACE = 5.0  # seconds


def command_id(settings: Settings, command: str) -> str:
    """The transactional id of a command. No worker's name holds a `#`."""
    return f"{settings.name}:#{command}"


def editor_id(settings: Settings) -> str:
    """A new transactional id for changing stored models while the workers are stopped."""
    return command_id(settings, f"edit-{secrets.token_hex(6)}")


def abort_orphans(admin: Admin, settings: Settings) -> None:
    """Abort the open transactions of workers that have left the group, and of abandoned edits.

    Restores and readers would otherwise wait for the broker to time them out, which it looks into
    only every 10 s. Fencing is always safe, and nothing but speed depends on it.

    A command is in no group, and may be at work, so its transaction is left alone. But a killed
    edit would block restores for minutes. An edit commits straight after it has found the group
    empty, so one that is still open a while later is dead, or is going to find this worker.
    """
    with suppress(TransportError):
        unfinished = {t for t in admin.open_transactions() if t.startswith(f"{settings.name}:")}
        edits = {each for each in unfinished if each.startswith(command_id(settings, "edit-"))}
        orphans = {each for each in unfinished if not each.startswith(command_id(settings, ""))}
        orphans -= {member.client_id for member in admin.group_members(settings.name)}
        deadline = time.monotonic() + _EDIT_GRACE
        while edits and time.monotonic() < deadline:
            time.sleep(0.1)
            edits &= admin.open_transactions()
        for owner in orphans | edits:
            TransactionWriter(settings.kafka, owner, settings.transaction_timeout).close()
            log.info("Aborted the open transaction of %s, which has left.", owner)
