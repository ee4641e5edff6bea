"""The contract of all storage, on a local disk and on stand-ins."""

from support.storage_contract import *  # noqa: F403
