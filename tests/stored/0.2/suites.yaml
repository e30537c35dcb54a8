{
 "suites": [
  {
   "name": "quiz",
   "target": {
    "type": "http-json",
    "url": "http://127.0.0.1:33975",
    "request": {
     "q": "{{input}}"
    },
    "answer_path": "$.answer"
   },
   "dataset": {
    "rows": [
     {
      "id": "r0",
      "input": "q0",
      "expected": "a0."
     },
     {
      "id": "r1",
      "input": "q1",
      "expected": "a1."
     },
     {
      "id": "r2",
      "input": "q2",
      "expected": "a2."
     }
    ]
   },
   "scorers": [
    "contains",
    "latency_ms",
    {
     "judge": {
      "rubric": "Is it right?"
     }
    }
   ],
   "thresholds": {
    "contains": {
     "min": 0.5,
     "tolerance": 0.05
    }
   }
  },
  {
   "name": "recorded",
   "target": {
    "type": "recorded"
   },
   "dataset": {
    "rows": [
     {
      "input": [
       {
        "role": "system",
        "content": "Be brief."
       },
       {
        "role": "user",
        "content": "O\u00f9 ?"
       }
      ],
      "output": "\u00c0 Oslo.",
      "expected": "Oslo",
      "tool_calls": [
       {
        "name": "find",
        "arguments": {
         "city": "Oslo"
        }
       }
      ],
      "min_score": 0.5
     }
    ]
   },
   "scorers": [
    "contains"
   ],
   "thresholds": {
    "contains": {
     "min": 1
    }
   }
  }
 ],
 "judge": {
  "url": "http://127.0.0.1:41213",
  "model": "m"
 },
 "gate": {
  "mode": "block"
 }
}
