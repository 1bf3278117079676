# Source this from the recipe's folder. It puts the commands of this checkout first on the path.
export PATH="$PWD/../../bin:$PATH"
export LC_ALL=C
