import java.util.ArrayList;

public class Heap {
  public static void main(String[] arguments) {
    var blocks = new ArrayList<byte[]>();
    for (int i = 0; i < 600; i++) blocks.add(new byte[256 * 1024]);
    System.out.println("finished " + blocks.size());
  }
}
