# Source this from the recipe's folder.
. ../utils/path.sh
