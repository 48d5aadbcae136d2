# yaml-language-server: $schema=../../docs/workflow.schema.json
# flowtea run examples/workflows/chat.yaml -i '{"question": "What is green tea?"}'
name: chat
description: Answer a question with a small local model.
settings:
  llm: {provider: local, temperature: 0, max_tokens: 60}
nodes:
  - name: answer
    uses: llm.chat
    with:
      system: Answer in one sentence.
      prompt: "{{ state.question }}"
    output_key: answer
