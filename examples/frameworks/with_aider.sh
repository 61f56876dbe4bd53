# aider in a script: it is told to edit one file, and the file is then shown.
set -e
printf 'def fare(adults):\n    return adults * 4\n' > fares.py
aider --model gpt-4o --no-git --yes-always --message "Add a docstring to fare." fares.py
cat fares.py
