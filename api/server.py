"""The four graphs for LangGraph's server and Studio, as `langgraph.json` names them. The server brings the storage."""

import os

from supervisor_graphs import (
    create_ledger_supervisor,
    create_research_supervisor,
    create_review_supervisor,
    create_supervisor,
    release_policy,
)
from supervisor_graphs.cli import endpoint
from supervisor_graphs.demo import DOCUMENTS
from supervisor_graphs.teams import default_team
from supervisor_graphs.tools import document_tools

_model = endpoint.connect(endpoint.model_name(None), endpoint.base_url(None))
_documents = document_tools(os.environ.get("SUPERVISE_DOCS") or DOCUMENTS)

one_step = create_supervisor(_model, default_team(_documents))
research = create_research_supervisor(_model, _documents)
ledger = create_ledger_supervisor(_model, default_team(_documents))
review = create_review_supervisor(_model, release_policy)
