"""A FastAPI app that issues its own conversation ids. Usage: fastapi_app.py PORT"""

import sys
from typing import Literal
from uuid import uuid4

import uvicorn
from fastapi import FastAPI, HTTPException
from pydantic import BaseModel

app, first_messages = FastAPI(), {}


class Question(BaseModel):
    utterance: str
    language: Literal["en", "de"]
    conversation_id: str | None = None
    top_k: int = 3


@app.post("/v2/chat")
def chat(question: Question):
    if question.conversation_id not in (None, *first_messages):
        raise HTTPException(404, "No such conversation")
    name = question.conversation_id or str(uuid4())
    first = first_messages.setdefault(name, question.utterance)
    text = first if question.utterance == "What did I say first?" else "It costs 12 euros."
    return {
        "conversation_id": name,
        "output": {"text": text},
        "documents": [{"content": "A bike is 12 euros."}],
    }


uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]), log_level="warning")
