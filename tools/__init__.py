"""Ready-made LangChain tools: a folder of documents, a Python sandbox and the web."""

from supervisor_graphs.tools.documents import document_tools
from supervisor_graphs.tools.sandbox import python_tool
from supervisor_graphs.tools.web import web_tools

__all__ = ["document_tools", "python_tool", "web_tools"]
