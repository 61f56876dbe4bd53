# aider in a script: it is told to edit a file, and the files are then shown.
set -e
cd "${SHIM_RUN_DIR:?}"
printf 'def fare(adults):\n    return adults * 4\n' > fares.py
aider --model gpt-4o --no-git --yes-always --message "Add a docstring to fare." fares.py
head ./*.py
