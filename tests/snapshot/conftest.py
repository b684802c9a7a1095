import pytest

from support.project import Project

FILES = {
    ".gitignore": "data\n__pycache__\nup\ngo\n",
    "train.py": "import model\nprint(model.NAME, open('conf/a.yaml').read())\n",
    "model.py": "NAME = 'old'\n",
    "pkg/__init__.py": "",
    "pkg/part.py": "def name():\n    return 'old'\n",
    "conf/a.yaml": "old",
    "conf/group/b.yaml": "old",
    "data/set": "early",
}


@pytest.fixture
def project(scratch):
    return Project(scratch / "project", FILES)
