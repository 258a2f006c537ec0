"""A planner hands questions about this folder to sub-agents, under a budget: python planner.py QUESTION"""

import os
import sys

from pi_bridge import Limits, Model, PiPool, Price, Provider, Task, tool

provider = Provider(os.getenv("BASE_URL", "https://api.openai.com/v1"), os.getenv("API_KEY", ""))
# Put in your model's dollars per million tokens, or leave the price out if Pi's catalogue has it.
model = Model(os.environ["MODEL"], "completion", price=Price(input=2, output=8))


@tool
def delegate(questions: list[str]) -> list[str]:
    """Have researchers answer questions about the code, all at once.

    Args:
        questions: Each must stand alone, because a researcher sees nothing else.
    """
    tasks = [Task(question, tools=["read", "grep", "ls"], limits=Limits(turns=15)) for question in questions]
    return [result.text if result.ok else f"No answer: {result.stop_reason}" for result in pool.map(tasks)]


with PiPool(provider, model, workers=1, budget=0.50) as pool:
    role = "Split the question up, delegate the parts, and combine the answers."
    plan = pool.run(Task(sys.argv[1], system_prompt=role, tools=[], custom_tools=[delegate]))

print(plan.text if plan.ok else f"Stopped: {plan.error or plan.stop_reason}")
print(f"${plan.usage.cost or 0:.2f}, sub-agents included")
