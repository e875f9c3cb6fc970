"""Templates in the shapes of well-known ones. Each is written once, with « and » around what the model
writes: `stock` drops those, and `marked` makes them the marks that transformers reads."""

CHATML = r"""
{%- for m in messages %}
  {%- if loop.first and m.role != 'system' %}{{ '<|im_start|>system\nBe brief.<|im_end|>\n' }}{% endif %}
  {{- '<|im_start|>' + m.role + '\n' }}
  {%- if m.role == 'assistant' %}«{{ m.content + '<|im_end|>' }}»
  {%- else %}{{ m.content + '<|im_end|>' }}{% endif %}
  {{- '\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"""

LLAMA = r"""
{{- bos_token }}
{%- for m in messages %}
  {{- '<|head|>' + m['role'] + '<|/head|>\n\n' }}
  {%- if m['role'] == 'assistant' %}«{{ m['content'] | trim + '<|eot|>' }}»
  {%- else %}{{ m['content'] | trim + '<|eot|>' }}{% endif %}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|head|>assistant<|/head|>\n\n' }}{% endif %}"""

# No generation prompt, a system prompt folded into the first question, and a space before the EOS.
INST = r"""
{%- set system = messages[0].content + '\n\n' if messages[0].role == 'system' else '' %}
{{- bos_token }}
{%- for m in (messages[1:] if system else messages) %}
  {%- if m.role == 'assistant' %}«{{ ' ' + m.content + ' ' + eos_token }}»
  {%- else %}{{ '[INST] ' + (system if loop.first else '') + m.content + ' [/INST]' }}{% endif %}
{%- endfor %}"""

# The assistant goes by another name, its header is plain text, and a macro writes the turns' text.
GEMMA = r"""
{%- macro body(m) %}{{ m.content | trim }}<end_of_turn>{% endmacro %}
{%- for m in messages %}
  {%- if m.role == 'assistant' %}{{ '<start_of_turn>model\n' }}«{{ body(m) }}»
  {%- else %}{{ '<start_of_turn>user\n' + body(m) }}{% endif %}
  {{- '\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<start_of_turn>model\n' }}{% endif %}"""

# The generation prompt is written within the loop.
ZEPHYR = r"""
{%- for m in messages %}
  {{- '<|' + m.role + '|>\n' }}
  {%- if m.role == 'assistant' %}«{{ m.content + eos_token }}»{% else %}{{ m.content + eos_token }}{% endif %}
  {{- '\n' }}
  {%- if loop.last and add_generation_prompt %}{{ '<|assistant|>\n' }}{% endif %}
{%- endfor %}"""

# Tools, and reasoning that is kept only after the last question.
QWEN = r"""
{%- if tools %}{{ '<|im_start|>system\n' + tools | tojson + '<|im_end|>\n' }}{% endif %}
{%- set last = namespace(question=-1) %}
{%- for m in messages %}{% if m.role == 'user' %}{% set last.question = loop.index0 %}{% endif %}{% endfor %}
{%- for m in messages %}
  {%- if m.role != 'assistant' %}
    {{- '<|im_start|>' + m.role + '\n' + m.content + '<|im_end|>\n' }}{% continue %}
  {%- endif %}
  {{- '<|im_start|>assistant\n' }}«
  {%- if loop.index0 > last.question %}<think>{{ m.reasoning_content }}</think>{% endif %}
  {{- (m.content or '').split('</think>')[-1] | trim }}
  {%- if 'tool_calls' in m %}
    {%- for call in m.tool_calls %}<call>{{ call.function | tojson }}</call>{% endfor %}
  {%- endif %}<|im_end|>»{{ '\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"""

# A loop over positions, and one more token after the last turn.
INDEXED = r"""
{%- for i in range(messages | length) %}
  {{- '<|head|>' + messages[i].role + ': ' }}
  {%- if messages[i].role == 'assistant' %}«{{ messages[i].content }}<|eot|>»
  {%- else %}{{ messages[i].content }}<|eot|>{% endif %}
  {%- if loop.last and not add_generation_prompt %}<|endoftext|>{% endif %}
{%- endfor %}
{%- if add_generation_prompt %}<|head|>assistant: {% endif %}"""

# The generation prompt opens the reasoning, which only the last turn has.
PREFILLED = r"""
{%- for m in messages %}
  {%- if m.role != 'assistant' %}{{ m.role + ': ' + m.content + '<|eot|>' }}
  {%- elif loop.last %}{{ '<|head|><think>\n' }}«{{ m.thinking }}</think>{{ m.content + eos_token }}»
  {%- else %}<|head|>«{{ 'Earlier: ' + m.content + eos_token }}»{% endif %}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|head|><think>\n' }}{% endif %}"""

SHAPES = {
    "chatml": CHATML,
    "llama": LLAMA,
    "inst": INST,
    "gemma": GEMMA,
    "zephyr": ZEPHYR,
    "qwen": QWEN,
    "indexed": INDEXED,
    "prefilled": PREFILLED,
}


def stock(template):
    return template.replace("«", "{{ '' }}").replace("»", "{{ '' }}")


def marked(template):
    return template.replace("«", "{% generation %}").replace("»", "{% endgeneration %}")
