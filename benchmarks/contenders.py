"""One team, built in each library as its documentation advises. With no `steps`, each keeps its default caps."""

import asyncio

from harness import KEY, MODEL, chat
from job import TEAM, look_up, task
from langchain_core.tools import StructuredTool, tool

from supervisor_graphs import Specialist, create_ledger_supervisor, create_research_supervisor, create_supervisor

LOOK_UP = tool(look_up)
LEAD = "You lead a team. Delegate one step at a time."
SPECIALISTS = [Specialist(name, description, tools=[LOOK_UP]) for name, description in TEAM.items()]


def one_step(url, steps=None):
    return create_supervisor(chat(url), SPECIALISTS, **_cap("max_delegations", steps))


def ledger(url, steps=None):
    return create_ledger_supervisor(chat(url), SPECIALISTS, **_cap("max_turns", steps))


def research(url, steps):
    return create_research_supervisor(chat(url), [LOOK_UP], max_subagents=steps)


def langchain_agent(url, steps=None):
    from langchain.agents import create_agent

    def as_tool(name, description):
        # With no checkpointer of its own, a subagent uses its caller's.
        agent = create_agent(model, [LOOK_UP], system_prompt=description, name=name)

        def ask(input: str) -> str:
            return agent.invoke({"messages": [("user", input)]})["messages"][-1].text

        return StructuredTool.from_function(ask, name=name, description=description)

    model = chat(url)
    return create_agent(model, [as_tool(*member) for member in TEAM.items()], system_prompt=LEAD)


def deep_agent(url, steps=None):
    from deepagents import create_deep_agent

    subagents = [
        {"name": name, "description": description, "system_prompt": description, "tools": [LOOK_UP]}
        for name, description in TEAM.items()
    ]
    return create_deep_agent(chat(url), system_prompt=LEAD, subagents=subagents)


def handoff_supervisor(url, steps=None):
    import langgraph_supervisor
    from langchain.agents import create_agent

    model = chat(url)
    team = [create_agent(model, [LOOK_UP], system_prompt=description, name=name) for name, description in TEAM.items()]
    return langgraph_supervisor.create_supervisor(team, model=model, prompt=LEAD).compile()


def ask_graph(graph, config=None):
    """Ours, like the peers on LangGraph, takes messages and appends its answer."""
    output = graph.invoke({"messages": [("user", task())]}, config)
    return output if "status" in output else {"answer": output["messages"][-1].text}


def ask_magentic_one(url, steps=None):
    from autogen_agentchat.agents import AssistantAgent
    from autogen_agentchat.teams import MagenticOneGroupChat
    from autogen_ext.models.openai import OpenAIChatCompletionClient

    async def run():
        # Without structured output it sends no schema, so its requests are as small as they can be.
        able = {"function_calling": True, "json_output": True, "structured_output": False, "vision": False}
        model = OpenAIChatCompletionClient(
            model=MODEL, base_url=url, api_key=KEY, model_info={**able, "family": "unknown"}
        )
        team = [
            AssistantAgent(name, model, tools=[look_up], description=role, system_message=role, max_tool_iterations=10)
            for name, role in TEAM.items()
        ]
        try:
            result = await MagenticOneGroupChat(team, model, **_cap("max_turns", steps)).run(task=task())
        finally:
            await model.close()
        return {"answer": result.messages[-1].content, "stop_reason": result.stop_reason}

    return asyncio.run(run())


def ask_openai_agents(url):
    from agents import Agent, OpenAIChatCompletionsModel, Runner, function_tool
    from openai import AsyncOpenAI

    async def run():
        async with AsyncOpenAI(base_url=url, api_key=KEY) as client:
            model = OpenAIChatCompletionsModel(MODEL, client)
            team = [
                Agent(name, instructions=role, model=model, tools=[function_tool(look_up)]).as_tool(name, role)
                for name, role in TEAM.items()
            ]
            result = await Runner.run(Agent("lead", instructions=LEAD, model=model, tools=team), task())
        return {"answer": result.final_output}

    return asyncio.run(run())


def _cap(name, steps):
    """Room for every step, and for the decision to finish."""
    return {name: steps + 1} if steps else {}
