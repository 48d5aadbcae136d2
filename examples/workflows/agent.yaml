# yaml-language-server: $schema=../../docs/workflow.schema.json
# flowtea run examples/workflows/agent.yaml -i '{"question": "What is the licence here?"}'
name: agent
description: Answer a question about the files in the working folder.
settings:
  llm: {provider: ollama, model: llama3.2}
  quota: {max_requests: 20, window_ms: null}
nodes:
  - name: look
    uses: llm.tools
    with:
      system: Answer from the files in the folder ".". List them first.
      prompt: "{{ state.question }}"
      tools: [file.list, file.read]
      max_tool_rounds: 5
    outputs:
      answer: content
      tools_used: "{{ result.tool_calls | map(attribute='name') }}"
