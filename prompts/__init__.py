"""The prompts, one Handlebars template a file, and their renderer."""

from supervisor_graphs.prompts.renderer import VARIABLES, Prompts, default_prompt, elements

__all__ = ["VARIABLES", "Prompts", "default_prompt", "elements"]
