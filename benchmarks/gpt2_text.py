"""Checks the GPT-2 example's text against `transformers`, and times it with and without dh.jit."""

import re
import statistics
import subprocess
import sys
from pathlib import Path

from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "openai-community/gpt2"
PROMPT = "The sailors lowered the sail and"
TOKENS = 40
ROUNDS = 5


def reference_text() -> str:
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForCausalLM.from_pretrained(MODEL)
    prompt = tokenizer(PROMPT, return_tensors="pt")
    tokens = model.generate(**prompt, max_new_tokens=TOKENS, do_sample=False)[0]
    return str(tokenizer.decode(tokens, clean_up_tokenization_spaces=False))


def tokens_per_second(expected: str, *flags: str) -> float:
    example = Path(__file__).parents[1] / "examples/gpt2.py"
    command = [sys.executable, str(example), PROMPT, f"--model={MODEL}", f"--tokens={TOKENS}"]
    output = subprocess.run([*command, *flags], capture_output=True, text=True, check=True).stdout
    text, speed = re.findall(r"(.*)\n\n([\d.]+) tokens per second", output, re.DOTALL)[0]
    if text != expected:
        sys.exit(f"the example wrote\n{text!r}\nand transformers wrote\n{expected!r}")
    return float(speed)


def main() -> None:
    expected = reference_text()
    rounds = [
        (tokens_per_second(expected), tokens_per_second(expected, "--no-jit"))
        for _ in range(ROUNDS)
    ]
    compiled, eager = map(statistics.median, zip(*rounds, strict=True))
    print(f"All {TOKENS} tokens equal those of transformers.")
    print(f"Tokens per second: {compiled:.1f} compiled, {eager:.1f} on NumPy")
    print(f"Ratio: {compiled / eager:.2f}x")


if __name__ == "__main__":
    main()
