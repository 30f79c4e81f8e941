import os

import pytest

from oakbench.agent_workflow.command import is_network_setting


@pytest.fixture(autouse=True)
def _no_settings_of_this_machine(monkeypatch):
    for name in [name for name in os.environ if is_network_setting(name) or name.startswith("OPENAI_")]:
        monkeypatch.delenv(name)
