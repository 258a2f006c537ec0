"""Stream an agent's answer over HTTP. When the client leaves, the run is aborted: uvicorn chat_server:app"""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI, Request
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field

from pi_bridge import AsyncPool, Limits, Model, Provider
from pi_bridge.aio import open_pool

provider = Provider(os.getenv("BASE_URL", "https://api.openai.com/v1"), os.getenv("API_KEY", ""))
model = Model(os.environ["MODEL"], "completion")


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[dict[str, AsyncPool]]:
    # Anyone who reaches this server steers the agent, so it gets no built-in tools.
    async with open_pool(provider, model, workers=1, tools=[], limits=Limits(seconds=300)) as pool:
        yield {"pool": pool}


app = FastAPI(lifespan=lifespan)


class Question(BaseModel):
    text: str = Field(pattern=r"\S")


@app.post("/ask")
async def ask(question: Question, request: Request) -> StreamingResponse:
    pool: AsyncPool = request.state.pool

    async def answer() -> AsyncIterator[str]:
        async with pool.session() as session, session.send_stream(question.text) as events:
            async for event in events:
                if event.type == "text_delta":
                    yield event.delta
                elif event.type in ("retry", "error"):
                    yield f"\n[{event.type}]\n"

    return StreamingResponse(answer(), media_type="text/plain")
