// A vector that is faulted in again and again, beside one that is faulted in once.
#include <vector>

constexpr std::size_t BYTES = 40 << 20;

__attribute__((noipa)) static std::vector<char> keep_index() { return std::vector<char>(BYTES, 1); }

__attribute__((noipa)) static std::vector<char> new_buffer()
{
	return std::vector<char>(BYTES, 1); // allocates
}

int main()
{
	const auto index = keep_index();
	int sum = 0;
	for (int round = 0; round < 5; round++)
		sum += new_buffer().back();
	return sum != 5 * index.back();
}
