"""Whether a worker that was put out of its group by name has a living namesake.

It need not. A request to join can arrive after its sender has died or has sent another, and a
deposed coordinator still lists former members. Such a member sends no heartbeat, and so expires.
"""

import time
from collections.abc import Callable
from contextlib import closing

from processor.settings import Settings
from producers.errors import TransportError, UnreachableError
from producers.transport import Admin

# One for a rebalance that waits for a dead member, one for its own expiry, and one to spare.
_SESSIONS = 3


def name_stays_taken(settings: Settings, pause: Callable[[], bool]) -> bool:
    """`pause` is called between looks, and says whether to give up."""
    since = time.monotonic()
    while not pause():
        try:
            with closing(Admin(settings.kafka)) as admin:
                members = admin.group_members(settings.name)
        except (TransportError, UnreachableError):
            since = time.monotonic()  # A new coordinator gives every member a new session.
            continue
        if all(member.instance_id != settings.worker_name for member in members):
            break
        if time.monotonic() - since > _SESSIONS * settings.session_timeout:
            return True
    return False
